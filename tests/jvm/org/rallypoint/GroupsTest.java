package org.rallypoint;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.rallypoint.CallOptions.DEFAULT;
import static org.rallypoint.Communicator.ANY_SOURCE;
import static org.rallypoint.Jobs.assertFails;
import static org.rallypoint.Jobs.assertInvalid;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** Subgroups, messages, and several threads in calls. */
class GroupsTest {
  private static final int[] BOTH = {0, 1};

  @Test
  void splitAndSubgroupGiveGroupsWithRanksOfTheirOwn() {
    try (Tracker tracker = Jobs.tracker(3, Map.of())) {
      Jobs.runWorkers(tracker, 3, comm -> {
        int rank = comm.rank();
        try (Communicator ends = comm.split(rank == 1 ? Communicator.NO_COLOR : 4, -rank)) {
          if (rank == 1) {
            assertNull(ends);
          } else {
            assertEquals(List.of(1 - rank / 2, 2, 2), List.of(ends.rank(), ends.worldSize(), ends.worldRank(0)));
            assertArrayEquals(new int[] {2, 0}, ends.allgather(new int[] {rank}));
          }
        }
        try (Communicator rotated = comm.subgroup(new int[] {1, 2, 0}, "rotated");
            Communicator nested = rotated.split(rotated.rank() / 2)) {
          assertArrayEquals(rank == 0 ? new int[] {0} : new int[] {1, 2}, nested.allgather(new int[] {rank}));
        }
        assertEquals(3, comm.allreduce(new int[] {1})[0]);
      });
      tracker.waitFor();
    }
  }

  @Test
  void useReturnsTheResultAndClosesOnlyTheSubgroup() {
    Jobs.succeed(comm -> {
      Communicator pair = comm.subgroup(BOTH);
      assertArrayEquals(new int[] {2}, pair.use(same -> same.allreduce(new int[] {1})));
      assertInvalid("closed", pair::barrier);
      comm.barrier();
    });
  }

  @Test
  void anExceptionInUseIsTheJobsCause() {
    RallypointException cause = Jobs.fail(comm -> {
      Communicator pair = comm.subgroup(BOTH);
      if (comm.rank() == 0) {
        assertFails(ErrorCode.ABORTED, "my bug", () -> pair.use(same -> same.recv(new int[1], 1)));
      } else {
        assertThrows(IllegalStateException.class, () -> pair.use(same -> {
          throw new IllegalStateException("my bug");
        }));
      }
    });
    assertEquals(ErrorCode.ABORTED, cause.code());
  }

  @Test
  void closingTheWholeGroupClosesItsSubgroups() {
    Jobs.succeed(comm -> {
      Communicator pair = comm.subgroup(BOTH);
      pair.barrier();
      comm.close();
      assertInvalid("closed", pair::barrier);
      assertEquals(comm.rank(), pair.rank());
      pair.close();
    });
  }

  @Test
  void aMismatchInASubgroupNamesItAndIsThrownOnce() {
    Jobs.fail(comm -> {
      try (Communicator pair = comm.subgroup(BOTH, "the pair")) {
        assertFails(ErrorCode.MISMATCH, "the pair", () -> pair.allreduce(new int[1 + comm.rank()]));
      }
    });
  }

  @Test
  void messagesAreMatchedByTagAndTellTheirSender() {
    Jobs.succeed(comm -> {
      int other = 1 - comm.rank();
      comm.send(new byte[] {1, 2, 3}, other, 5);
      comm.send(new double[] {comm.rank()}, other);
      double[] value = {-1};
      assertEquals(other, comm.recv(value, ANY_SOURCE));
      assertEquals(other, value[0]);
      Received message = comm.recvBytes(ANY_SOURCE, 5);
      assertArrayEquals(new byte[] {1, 2, 3}, message.data());
      assertEquals(other, message.source());

      int[] large = IntStream.range(0, 100_000).map(index -> index + comm.rank()).toArray();
      assertEquals(other, comm.sendrecv(large, other, large, other));
      assertArrayEquals(IntStream.range(0, large.length).map(index -> index + other).toArray(), large);
    });
  }

  @Test
  void aMessageOfAnotherTypeFailsTheJob() {
    Jobs.fail(comm -> assertFails(ErrorCode.MISMATCH, "float64", () -> {
      if (comm.rank() == 0) {
        comm.send(new double[1], 1);
      } else {
        comm.recv(new long[1], 0);
      }
      comm.barrier();
    }));
  }

  @Test
  void threadsMakeCallsAtTheSameTime() {
    Jobs.succeed(comm -> {
      int other = 1 - comm.rank();
      try (Communicator pair = comm.subgroup(BOTH)) {
        CompletableFuture<Void> receiver = Jobs.inThread(() -> assertEquals(other, comm.recv(new int[1], other)));
        Runnable onWhole = () -> assertEquals(2, comm.allreduce(new int[] {1})[0]);
        Runnable onPair = () -> assertEquals(4, pair.allreduce(new long[] {2})[0]);
        CompletableFuture.allOf(Jobs.inThread(onWhole), Jobs.inThread(onPair), Jobs.inThread(onWhole)).join();
        comm.send(new int[1], other);
        receiver.join();
      }
    });
  }

  @Test
  void closingDuringASubgroupsCallAbortsTheJob() {
    for (boolean closesWhole : new boolean[] {false, true}) {
      CompletableFuture<Void> closed = new CompletableFuture<>();
      Jobs.fail(comm -> {
        if (comm.rank() == 1) {
          closed.join();
          assertFails(ErrorCode.ABORTED, "closed during a call", () -> comm.recvBytes(0));
          return;
        }
        Communicator pair = comm.subgroup(BOTH);
        CompletableFuture<Void> waiter = Jobs.inThread(() -> assertFails(ErrorCode.ABORTED, "closed during a call",
            () -> pair.sendrecv(new int[1], 0, new int[1], 1)));
        pair.recv(new int[1], 0); // The other thread is in its call.
        (closesWhole ? comm : pair).close();
        closed.complete(null);
        waiter.join();
      });
    }
  }

  @Test
  void misuseIsRefusedAndLeavesTheJobAsItWas() {
    Jobs.succeed(comm -> {
      assertInvalid("color", () -> comm.split(-2));
      assertInvalid("null", () -> comm.split(0, 0, null));
      assertInvalid("null", () -> comm.subgroup(null));
      assertInvalid("2", () -> comm.subgroup(new int[] {0, 1, 2}));
      assertInvalid("2", () -> comm.worldRank(2));
      assertInvalid("tag", () -> comm.send(new int[1], 0, -1));
      assertInvalid("read-only", () -> comm.recv(ByteBuffer.allocateDirect(1).asReadOnlyBuffer(), 0));
      assertInvalid("null", () -> comm.recvBytes(0, 0, null));
      assertInvalid("null", () -> comm.sendrecv(new int[1], 0, null, 0, 0, DEFAULT));
      try (Communicator pair = comm.subgroup(BOTH)) {
        assertInvalid("whole group", () -> pair.recover(state -> pair.barrier()));
        assertInvalid("whole group", () -> pair.checkpoint(new int[1]));
        assertInvalid("whole group", pair::rejoin);
        pair.barrier();
      }
    });
  }
}
