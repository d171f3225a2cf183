package org.rallypoint;

import java.time.Duration;

/** A communicator's totals since it joined. */
public final class Stats {
  private final long[] totals;

  Stats(long[] totals) {
    this.totals = totals;
  }

  /** Returns the number of collectives entered. */
  public long calls() {
    return totals[0];
  }

  /** Returns the bytes sent to peers. */
  public long bytesSent() {
    return totals[1];
  }

  /** Returns the bytes received from peers. */
  public long bytesReceived() {
    return totals[2];
  }

  /** Returns the time spent waiting for peers. */
  public Duration timeWaiting() {
    return Duration.ofNanos(totals[3]);
  }
}
