package org.rallypoint;

import java.util.concurrent.locks.LockSupport;

/** Fails after the job's last collective, in the way that its argument names. */
final class FailingWorker {
  private FailingWorker() {}

  public static void main(String[] arguments) {
    if (arguments[0].equals("exit")) {
      try (Communicator comm = Communicator.join()) {
        comm.barrier();
        System.exit(1);
      }
    }
    Communicator.join().barrier();
    // It keeps the process, and so its heartbeats, alive after the main thread has ended.
    new Thread(() -> {
      while (true) {
        LockSupport.park();
      }
    }).start();
    throw new IllegalStateException("the model is NaN");
  }
}
