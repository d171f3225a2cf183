package org.rallypoint;

import java.util.OptionalInt;

/** What every call throws. Its message gives the cause and the remedy. */
public final class RallypointException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  /** Why. */
  private final ErrorCode code;
  /** Negative for none. */
  private final int rank;
  /** Empty for none. */
  private final String taskId;
  /** Empty for none. */
  private final String host;
  /** Negative for none. */
  private final int otherRank;

  RallypointException(ErrorCode code, String message, int rank, String taskId, String host, int otherRank) {
    super(message);
    this.code = code;
    this.rank = rank;
    this.taskId = taskId;
    this.host = host;
    this.otherRank = otherRank;
  }

  RallypointException(ErrorCode code, String message) {
    this(code, message, -1, "", "", -1);
  }

  static RallypointException invalid(String message) {
    return new RallypointException(ErrorCode.INVALID_ARGUMENT, message);
  }

  static <T> T required(T value, String name) {
    if (value == null) {
      throw invalid(name + " is null; this call needs it");
    }
    return value;
  }

  /** Returns why the call failed. */
  public ErrorCode code() {
    return code;
  }

  /** Returns the culprit's rank, where there is a culprit. */
  public OptionalInt rank() {
    return rank < 0 ? OptionalInt.empty() : OptionalInt.of(rank);
  }

  /** Returns the culprit's task id, or an empty string. */
  public String taskId() {
    return taskId;
  }

  /** Returns the culprit's host, or an empty string. */
  public String host() {
    return host;
  }

  /** Returns the other end of a broken link, or the rank that the culprit disagrees with. */
  public OptionalInt otherRank() {
    return otherRank < 0 ? OptionalInt.empty() : OptionalInt.of(otherRank);
  }
}
