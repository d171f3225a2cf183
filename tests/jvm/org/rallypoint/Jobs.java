package org.rallypoint;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Phaser;
import java.util.function.Consumer;
import org.junit.jupiter.api.function.Executable;

/** Groups of threads around a real tracker. */
final class Jobs {
  private Jobs() {}

  static Tracker tracker(int workers, Map<String, ?> more) {
    Map<String, Object> settings = new HashMap<>(more);
    settings.put("workers", workers);
    settings.put("host", "127.0.0.1");
    return new Tracker(settings);
  }

  static Communicator join(Tracker tracker, int task) {
    Map<String, Object> settings = tracker.workerArgs();
    settings.put("DMLC_TASK_ID", task);
    return Communicator.join(settings);
  }

  static CompletableFuture<Void> inThread(Runnable work) {
    return CompletableFuture.runAsync(work, task -> new Thread(task).start());
  }

  static void runWorkers(Tracker tracker, int count, Consumer<Communicator> body) {
    List<CompletableFuture<Void>> workers = new ArrayList<>();
    // A failure that came sooner would end the others' join, and not the call under test.
    Phaser allJoined = new Phaser(count);
    for (int index = 0; index < count; index++) {
      int task = index;
      workers.add(inThread(() -> {
        try (Communicator comm = join(tracker, task)) {
          allJoined.arriveAndAwaitAdvance();
          body.accept(comm);
        }
      }));
    }
    CompletableFuture.allOf(workers.toArray(new CompletableFuture<?>[0])).join();
  }

  /** Runs {@code body} on two ranks, and expects the job to succeed. */
  static void succeed(Consumer<Communicator> body) {
    try (Tracker tracker = tracker(2, Map.of())) {
      runWorkers(tracker, 2, body);
      tracker.waitFor();
    }
  }

  /** Runs {@code body} on two ranks, and returns the job's first cause. */
  static RallypointException fail(Consumer<Communicator> body) {
    try (Tracker tracker = tracker(2, Map.of("log_level", "off"))) {
      runWorkers(tracker, 2, body);
      return assertThrows(RallypointException.class, tracker::waitFor);
    }
  }

  static RallypointException assertFails(ErrorCode code, String text, Executable call) {
    RallypointException error = assertThrows(RallypointException.class, call);
    assertEquals(code, error.code(), error.getMessage());
    assertTrue(error.getMessage().contains(text), error.getMessage());
    return error;
  }

  static void assertInvalid(String text, Executable call) {
    assertFails(ErrorCode.INVALID_ARGUMENT, text, call);
  }
}
