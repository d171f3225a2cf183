package org.rallypoint;

/** A reduction. */
public enum Op {
  // The order is the native library's.

  /** The greatest; NaN if any is. */
  MAX,
  /** The least; NaN if any is. */
  MIN,
  /** The sum, which wraps for integers. */
  SUM,
  /** Bitwise and, for integers. */
  BIT_AND,
  /** Bitwise or, for integers. */
  BIT_OR,
  /** Bitwise exclusive or, for integers. */
  BIT_XOR,
  /** The mean, for floats. */
  MEAN,
  /** The product, which wraps for integers. */
  PRODUCT
}
