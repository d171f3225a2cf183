package org.rallypoint;

/** An element type. Arrays and buffers imply one; {@link CallOptions#withType} gives the ones that Java lacks. */
public enum DataType {
  /** IEEE half precision, in shorts or bytes. */
  FLOAT16(0, 2),
  /** The upper half of a float, in shorts or bytes. */
  BFLOAT16(12, 2),
  /** A float. */
  FLOAT32(1, 4),
  /** A double. */
  FLOAT64(2, 8),
  /** A byte. */
  INT8(4, 1),
  /** A short. */
  INT16(5, 2),
  /** An int. */
  INT32(6, 4),
  /** A long. */
  INT64(7, 8),
  /** An unsigned byte. */
  UINT8(8, 1),
  /** A char. */
  UINT16(9, 2),
  /** An unsigned int. */
  UINT32(10, 4),
  /** An unsigned long. */
  UINT64(11, 8);

  final int number;
  final int bytes;

  DataType(int number, int bytes) {
    this.number = number;
    this.bytes = bytes;
  }
}
