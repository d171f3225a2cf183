package org.rallypoint;

import static org.rallypoint.RallypointException.invalid;

import java.lang.reflect.Array;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.CharBuffer;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;

/** Bytes of an array or a direct buffer. The native library trusts these bounds, so they are fixed here, once. */
final class Region {
  private enum Kind {
    BYTE(byte.class, ByteBuffer.class, DataType.INT8, ByteBuffer::order),
    CHAR(char.class, CharBuffer.class, DataType.UINT16, CharBuffer::order),
    SHORT(short.class, ShortBuffer.class, DataType.INT16, ShortBuffer::order),
    INT(int.class, IntBuffer.class, DataType.INT32, IntBuffer::order),
    LONG(long.class, LongBuffer.class, DataType.INT64, LongBuffer::order),
    FLOAT(float.class, FloatBuffer.class, DataType.FLOAT32, FloatBuffer::order),
    DOUBLE(double.class, DoubleBuffer.class, DataType.FLOAT64, DoubleBuffer::order);

    private static final Kind[] ALL = values();

    private final Class<?> element;
    private final Class<?> buffer;
    private final DataType type;
    private final Function<Object, ByteOrder> order;

    <B> Kind(Class<?> element, Class<B> buffer, DataType type, Function<B, ByteOrder> order) {
      this.element = element;
      this.buffer = buffer;
      this.type = type;
      this.order = order.compose(buffer::cast);
    }

    static Kind of(Object data) {
      Class<?> given = RallypointException.required(data, "the data").getClass();
      for (Kind kind : ALL) {
        if (kind.element == given.getComponentType() || kind.buffer.isInstance(data)) {
          return kind;
        }
      }
      throw invalid("the data is a " + given.getSimpleName() + "; expected a primitive array of numbers, or a buffer");
    }
  }

  /** In the place of the data that only a root has. */
  static final Region NONE = new Region(new byte[0], CallOptions.DEFAULT);

  // The native library reads these.
  private final Object base;
  private final boolean direct;
  private final long offset;
  private final long size;
  private final int typeNumber;
  private final long count;
  private final boolean typedInReductions;
  private final boolean typedInMoves;

  private final DataType type;

  private Region(Object data, CallOptions options) {
    Kind kind = Kind.of(data);
    int width = kind.type.bytes;
    DataType asked = RallypointException.required(options, "options").type;
    type = asked == null ? kind.type : asked;
    if (data instanceof Buffer) {
      Buffer buffer = (Buffer) data;
      if (type.bytes > 1 && kind.order.apply(buffer) != ByteOrder.nativeOrder()) {
        throw invalid("the buffer is " + kind.order.apply(buffer) + "; make it with order(ByteOrder.nativeOrder())");
      }
      direct = buffer.isDirect();
      if (!direct && !buffer.hasArray()) {
        throw invalid("the buffer hides its array; give an array, a buffer that wraps one, or a direct buffer");
      }
      int position = buffer.position();
      base = direct ? buffer : buffer.array();
      offset = ((long) position + (direct ? 0 : buffer.arrayOffset())) * width;
      size = (long) Math.max(buffer.limit() - position, 0) * width;
    } else {
      base = data;
      direct = false;
      offset = 0;
      size = (long) Array.getLength(data) * width;
    }
    if (width > 1 && width != type.bytes || size % type.bytes != 0) {
      throw invalid(size + " bytes of " + kind.element + " are not " + type + " elements, of " + type.bytes + " bytes");
    }
    typeNumber = type.number;
    count = size / type.bytes;
    // Bytes are how programs hold any data, so they say nothing of its type unless they are numbers to the call.
    typedInReductions = width > 1 || type.bytes == 1 && !(data instanceof Buffer);
    typedInMoves = width > 1 || asked != null;
  }

  static Region readable(Object data, CallOptions options) {
    return new Region(data, options);
  }

  static Region writable(Object data, CallOptions options) {
    if (data instanceof Buffer && ((Buffer) data).isReadOnly()) {
      throw invalid("the buffer is read-only, but this call writes to it; give a writable one");
    }
    return new Region(data, options);
  }

  static Region[] writableList(List<?> list, CallOptions options) {
    return list.stream().map(item -> writable(item, options)).toArray(Region[]::new);
  }

  long size() {
    return size;
  }

  long count() {
    return count;
  }

  void expect(String name, Region like, long elements) {
    if (type != like.type || count != elements) {
      throw invalid(name + " has " + count + " " + type + " elements; expected " + elements + " " + like.type);
    }
  }

  /** A copy, which no other thread can change. */
  static long[] checkedCounts(int[] counts, int ranks) {
    long[] copy = Arrays.stream(RallypointException.required(counts, "counts")).asLongStream().toArray();
    if (copy.length != ranks || Arrays.stream(copy).anyMatch(count -> count < 0)) {
      throw invalid("counts is " + Arrays.toString(copy) + "; expected " + ranks + ", none of them negative");
    }
    return copy;
  }

  /** The bytes in each rank's block. Together the blocks must be the whole region. */
  long[] blockSizes(String name, int[] counts, int ranks) {
    long[] blocks = checkedCounts(counts, ranks);
    expect(name, this, Arrays.stream(blocks).sum());
    return Arrays.stream(blocks).map(elements -> elements * type.bytes).toArray();
  }

  /** Each of {@code parts} as an array of the same class as {@code array}. */
  static <A> List<A> arraysLike(A array, byte[][] parts) {
    List<A> all = new ArrayList<>();
    for (byte[] bytes : parts) {
      A part = arrayLike(array, bytes.length);
      Native.copy(bytes, writable(part, CallOptions.DEFAULT));
      all.add(part);
    }
    return all;
  }

  /** An array of {@code bytes} bytes, of the same class as {@code array}. */
  @SuppressWarnings("unchecked")
  static <A> A arrayLike(A array, long bytes) {
    Kind kind = Kind.of(array);
    if (!array.getClass().isArray()) {
      throw invalid("this call returns arrays, so it takes an array and not a buffer");
    }
    if (bytes % kind.type.bytes != 0 || bytes / kind.type.bytes > Integer.MAX_VALUE) {
      throw invalid("a result of " + bytes + " bytes does not make an array of " + kind.element);
    }
    return (A) Array.newInstance(kind.element, (int) (bytes / kind.type.bytes));
  }
}
