package org.rallypoint;

import static org.rallypoint.RallypointException.required;

import java.time.Duration;

/** The options of one call. Immutable: {@code CallOptions.DEFAULT.withLabel("gradient")}. */
public final class CallOptions {
  /** No label, the {@code timeout} setting, and the data's own type. */
  public static final CallOptions DEFAULT = new CallOptions(new byte[0], Double.NaN, null);

  // The native library reads these two. NaN keeps the setting.
  private final byte[] label;
  private final double timeout;
  final DataType type;

  private CallOptions(byte[] label, double timeout, DataType type) {
    this.label = label;
    this.timeout = timeout;
    this.type = type;
  }

  /** Returns a copy with a label, which is compared across ranks and shown in errors and in the status. */
  public CallOptions withLabel(String text) {
    return new CallOptions(Native.utf8(text, "the label"), timeout, type);
  }

  /** Returns a copy whose limit replaces the {@code timeout} setting. Zero is no limit. */
  public CallOptions withTimeout(Duration limit) {
    return new CallOptions(label, Settings.seconds(required(limit, "the timeout")), type);
  }

  /** Returns a copy under which a call takes bytes, or elements of the same width, as {@code elements}. */
  public CallOptions withType(DataType elements) {
    return new CallOptions(label, timeout, required(elements, "the type"));
  }
}
