package org.rallypoint;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.rallypoint.Jobs.assertFails;
import static org.rallypoint.Jobs.assertInvalid;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.OptionalInt;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class LifecycleTest {
  private static Object serializedCopy(Object value) throws IOException, ClassNotFoundException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ObjectOutputStream output = new ObjectOutputStream(bytes)) {
      output.writeObject(value);
    }
    return new ObjectInputStream(new ByteArrayInputStream(bytes.toByteArray())).readObject();
  }

  /** Rank 0 waits in a barrier that rank 1 never enters, until {@code disturb} ends that with {@code code}. */
  private static void disturbAWait(ErrorCode code, BiConsumer<Communicator, Thread> disturb) {
    CompletableFuture<Void> ended = new CompletableFuture<>();
    Jobs.fail(comm -> {
      if (comm.rank() == 1) {
        ended.join();
        assertFails(ErrorCode.ABORTED, "rank 0", () -> {
          comm.barrier(); // Rank 0 did enter this one, so it may complete before the verdict is here.
          comm.barrier();
        });
        return;
      }
      Thread waiter = Thread.currentThread();
      CompletableFuture<Void> disturber = Jobs.inThread(() -> {
        while (comm.stats().calls() == 0) {
          Thread.yield();
        }
        disturb.accept(comm, waiter);
      });
      try {
        assertFails(code, "", comm::barrier);
        assertEquals(code == ErrorCode.CANCELLED, Thread.interrupted());
      } finally {
        ended.complete(null);
      }
      disturber.join();
    });
  }

  @Test
  void aTrackerTellsHowToReachIt() throws Exception {
    String token = "quote\" slash\\ \u00e9 \ud83d\ude80 0123456789";
    try (Tracker tracker = Jobs.tracker(1, Map.of("token", token, "join_timeout", Duration.ofMinutes(1)))) {
      assertEquals(Map.of("tracker", tracker.address(), "token", token), serializedCopy(tracker.workerArgs()));
      assertEquals(token, tracker.workerEnv().get("RALLYPOINT_TOKEN"));
      assertTrue(tracker.status().contains("gathering") && tracker.statusUrl().contains(tracker.address()));
      assertFalse(tracker.waitFor(Duration.ZERO));
      assertFalse(tracker.waitFor(Duration.ofMillis(60)));
      Jobs.join(tracker, 0).close();
      assertTrue(tracker.waitFor(Duration.ofMinutes(1)));
    }
    try (Tracker tracker = Jobs.tracker(1, Map.of("protocol", "xgboost"))) {
      assertTrue(tracker.workerArgs().get("dmlc_tracker_port") instanceof Integer);
    }
    assertInvalid("nearest is workers", () -> new Tracker(Map.of("n_workers", 2)));
    assertInvalid("only to protocol federated", () -> new Tracker(Map.of("workers", 1, "rank_names", List.of("a"))));
  }

  @Test
  void anErrorKeepsItsFieldsThroughSerialization() throws Exception {
    RallypointException cause = Jobs.fail(comm -> {
      CallOptions options = CallOptions.DEFAULT.withLabel("step \ud83d\ude80" + comm.rank());
      assertFails(ErrorCode.MISMATCH, "step \ud83d\ude801", () -> comm.barrier(options));
    });
    RallypointException copy = (RallypointException) serializedCopy(cause);
    assertEquals(List.of(ErrorCode.MISMATCH, OptionalInt.of(1), OptionalInt.of(0), "1", cause.getMessage()),
        List.of(copy.code(), copy.rank(), copy.otherRank(), copy.taskId(), copy.getMessage()));
    assertFalse(copy.host().isEmpty());
  }

  @Test
  void anInterruptEndsAWait() {
    disturbAWait(ErrorCode.CANCELLED, (comm, waiter) -> waiter.interrupt());
    try (Tracker tracker = Jobs.tracker(2, Map.of("log_level", "off"))) {
      Thread.currentThread().interrupt();
      assertFails(ErrorCode.CANCELLED, "interrupted", tracker::waitFor);
      assertFails(ErrorCode.CANCELLED, "", () -> Jobs.join(tracker, 0));
      assertTrue(Thread.interrupted());
    }
  }

  @Test
  void anotherThreadMayAbortOrCloseButNotRejoin() {
    disturbAWait(ErrorCode.ABORTED, (comm, waiter) -> comm.close());
    disturbAWait(ErrorCode.ABORTED, (comm, waiter) -> {
      try {
        assertInvalid("another call", comm::rejoin);
      } finally {
        comm.abort("enough");
      }
    });
  }

  @Test
  void callsAfterCloseAreRefused() {
    Tracker tracker = Jobs.tracker(1, Map.of());
    Communicator comm = Jobs.join(tracker, 0);
    comm.leave();
    comm.close();
    comm.abort("too late");
    assertInvalid("closed", comm::barrier);
    assertInvalid("closed", comm::stats);
    tracker.waitFor();
    tracker.close();
    tracker.close();
    tracker.stop("too late");
    assertInvalid("closed", tracker::workerArgs);
    assertInvalid("closed", tracker::waitFor);
  }

  @Test
  void anExceptionInMergeOrRecoverAbortsTheJobWithItsText() {
    RallypointException cause = Jobs.fail(comm -> assertThrows(Throwable.class,
        () -> comm.allreducev(new byte[1], (first, second) -> {
          throw new StackOverflowError("cannot merge");
        })));
    assertFails(ErrorCode.ABORTED, "StackOverflowError: cannot merge", () -> {
      throw cause;
    });
    try (Communicator comm = Communicator.join(Map.of("backend", "solo"))) {
      IOException full = new IOException("disk full");
      assertSame(full, assertThrows(IOException.class, () -> comm.recover(state -> {
        throw full;
      })));
      assertFails(ErrorCode.ABORTED, "disk full", comm::barrier);
    }
  }

  @Test
  void callLeavesWithAResultOrAbortsWithTheExceptionAndItsCause() {
    try (Tracker tracker = Jobs.tracker(1, Map.of())) {
      assertEquals(1, Communicator.call(tracker.workerArgs(), Communicator::worldSize));
      tracker.waitFor();
    }
    try (Tracker tracker = Jobs.tracker(1, Map.of("log_level", "off"))) {
      IOException unsaved = new IOException("cannot save", new IOException("disk full"));
      assertSame(unsaved, assertThrows(IOException.class, () -> Communicator.call(tracker.workerArgs(), comm -> {
        throw unsaved;
      })));
      assertFails(ErrorCode.ABORTED, "cannot save; caused by java.io.IOException: disk full", tracker::waitFor);
    }
  }

  @Test
  void anExceptionThatEndsTheJoiningThreadAbortsTheJob() {
    try (Tracker tracker = Jobs.tracker(1, Map.of("log_level", "off"))) {
      CompletableFuture<Communicator> joined = new CompletableFuture<>();
      CompletableFuture<Throwable> passedOn = new CompletableFuture<>();
      Thread worker = new Thread(() -> {
        Communicator other = Communicator.join(Map.of("backend", "solo"));
        joined.complete(Jobs.join(tracker, 0));
        other.close();
        throw new IllegalStateException("no data");
      });
      worker.setUncaughtExceptionHandler((thread, error) -> passedOn.complete(error));
      worker.start();
      assertEquals("no data", passedOn.join().getMessage());
      assertFails(ErrorCode.ABORTED, "IllegalStateException: no data", tracker::waitFor);
      joined.join().close();
    }
  }

  @Test
  void aThreadHasItsOwnHandlerBackOnceItHasLeftAllGroups() {
    Thread.UncaughtExceptionHandler own = Thread.currentThread().getUncaughtExceptionHandler();
    Communicator first = Communicator.join(Map.of("backend", "solo"));
    Communicator second = Communicator.join(Map.of("backend", "solo"));
    first.close();
    second.close();
    assertSame(own, Thread.currentThread().getUncaughtExceptionHandler());
  }

  @Test
  void afterFinishCollectivesWorkAndCanFailButRecoverIsRefused() {
    RallypointException cause = Jobs.fail(comm -> {
      comm.recover(state -> assertInvalid("inside recover", () -> comm.recover(inner -> comm.barrier())));
      assertInvalid("after finish", () -> comm.recover(state -> comm.barrier()));
      assertInvalid("after finish", () -> comm.checkpoint(new byte[1]));
      assertEquals(2, comm.allreduce(new int[] {1})[0]);
      assertFails(ErrorCode.MISMATCH, "", () -> comm.allreduce(new int[1 + comm.rank()]));
      assertFalse(comm.canRejoin());
    });
    assertEquals(ErrorCode.MISMATCH, cause.code());
  }

  @Test
  void checkpointsThatDifferFailAJobThatCanRecover() {
    try (Tracker tracker = Jobs.tracker(2, Map.of("max_restarts", 1, "log_level", "off"))) {
      Jobs.runWorkers(tracker, 2, comm -> assertFails(ErrorCode.MISMATCH, "checkpoint 1",
          () -> comm.recover(state -> comm.checkpoint(new int[] {comm.rank()}))));
      assertFails(ErrorCode.MISMATCH, "checkpoint 1", tracker::waitFor);
    }
  }

  @Test
  void aTrackerNamesItsJobAndKeepsAStateFile(@TempDir Path directory) {
    Path file = directory.resolve("job.state");
    try (Tracker tracker = Jobs.tracker(1, Map.of("job_name", "nightly", "state_file", file, "max_restarts", 1))) {
      boolean existsDuringTheJob = Communicator.call(tracker.workerArgs(), comm -> Files.exists(file));
      assertTrue(existsDuringTheJob);
      assertTrue(tracker.status().contains("nightly"));
      tracker.waitFor();
    }
  }

  @Test
  void survivorsGoOnFromTheCheckpoint() throws Exception {
    try (Tracker tracker = Jobs.tracker(3, Map.of("min_workers", 2, "log_level", "off"))) {
      String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
      String classPath = System.getProperty("java.class.path");
      ProcessBuilder victim = new ProcessBuilder(java, "-cp", classPath, Victim.class.getName());
      victim.inheritIO().environment().putAll(tracker.workerEnv());
      Process process = victim.start();
      try {
        Jobs.runWorkers(tracker, 2, comm -> {
          byte[] counted = new byte[1];
          List<Communicator> alone = new ArrayList<>();
          comm.recover(state -> {
            alone.add(comm.subgroup(new int[] {comm.rank()}));
            counted[0] = state.orElse(new byte[1])[0];
            while (counted[0] < 10) {
              // The loss passes through a subgroup's use, which must not abort for it.
              comm.subgroup(new int[] {comm.rank()}).use(unused -> {
                counted[0] += comm.allreduce(new byte[] {1})[0];
                comm.checkpoint(counted);
                comm.barrier();
                return null;
              });
            }
          });
          // One step of three workers, then four of two. Starting again would have ended at 10.
          assertEquals(List.of(11, 2, 1), List.of((int) counted[0], comm.worldSize(), comm.generation()));
          assertInvalid("make it again", alone.get(0)::barrier);
          alone.get(1).barrier();
          alone.forEach(Communicator::close);
        });
        tracker.waitFor();
      } finally {
        process.destroyForcibly();
      }
    }
  }

  /** Dies once the others have made their first checkpoint. */
  static final class Victim {
    public static void main(String[] arguments) {
      Communicator comm = Communicator.join(Map.of("task_id", 2));
      comm.restore();
      comm.allreduce(new byte[] {1});
      comm.barrier();
      Runtime.getRuntime().halt(1);
    }
  }
}
