package org.rallypoint;

import java.util.function.Consumer;

/** Reports the uncaught exception of one thread, and then passes it on to the handler that the thread had. */
final class ThreadWatch implements Thread.UncaughtExceptionHandler {
  private final Thread thread = Thread.currentThread();
  private final Thread.UncaughtExceptionHandler earlier = thread.getUncaughtExceptionHandler();
  /** Null once the watch has ended. */
  private volatile Consumer<Throwable> report;

  private ThreadWatch(Consumer<Throwable> report) {
    this.report = report;
  }

  static ThreadWatch onThisThread(Consumer<Throwable> report) {
    synchronized (ThreadWatch.class) {
      ThreadWatch watch = new ThreadWatch(report);
      watch.thread.setUncaughtExceptionHandler(watch);
      return watch;
    }
  }

  @Override
  public void uncaughtException(Thread ending, Throwable error) {
    Consumer<Throwable> listener = report;
    try {
      if (listener != null) {
        listener.accept(error);
      }
    } finally {
      earlier.uncaughtException(ending, error);
    }
  }

  /** Watches end in any order. A pool's thread outlives them, and must not collect one for each job. */
  void end() {
    report = null;
    synchronized (ThreadWatch.class) {
      Thread.UncaughtExceptionHandler handler = thread.getUncaughtExceptionHandler();
      while (handler instanceof ThreadWatch && ((ThreadWatch) handler).report == null) {
        handler = ((ThreadWatch) handler).earlier;
        thread.setUncaughtExceptionHandler(handler);
      }
    }
  }
}
