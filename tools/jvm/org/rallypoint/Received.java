package org.rallypoint;

/** A message of any size, and its sender. */
public final class Received {
  private final byte[] data;
  private final int source;

  Received(byte[] data, int source) {
    this.data = data;
    this.source = source;
  }

  /** Returns the message, which is the caller's to keep. */
  public byte[] data() {
    return data;
  }

  /** Returns the sender's rank in the group. */
  public int source() {
    return source;
  }
}
