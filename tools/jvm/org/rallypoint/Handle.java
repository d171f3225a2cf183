package org.rallypoint;

import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** A native object that is freed once it is closed and no thread is inside a call on it. */
final class Handle {
  private final long pointer;
  private final LongConsumer free;
  private final String name;
  private final AtomicBoolean closed = new AtomicBoolean();
  /** The calls in progress, and one more until it is closed. */
  private final AtomicInteger holders = new AtomicInteger(1);

  Handle(long pointer, LongConsumer free, String name) {
    this.pointer = pointer;
    this.free = free;
    this.name = name;
  }

  <T> T get(LongFunction<T> call) {
    if (!hold()) {
      throw RallypointException.invalid("this " + name + " is closed; make a new one");
    }
    try {
      return call.apply(pointer);
    } finally {
      release();
    }
  }

  void runIfOpen(LongConsumer call) {
    if (hold()) {
      try {
        call.accept(pointer);
      } finally {
        release();
      }
    }
  }

  /** Refuses later calls and runs {@code last}, the first time only. */
  void close(LongConsumer last) {
    if (!closed.getAndSet(true)) {
      try {
        last.accept(pointer);
      } finally {
        release();
      }
    }
  }

  private boolean hold() {
    return !closed.get() && holders.getAndUpdate(count -> count == 0 ? 0 : count + 1) != 0;
  }

  private void release() {
    if (holders.decrementAndGet() == 0) {
      free.accept(pointer);
    }
  }
}
