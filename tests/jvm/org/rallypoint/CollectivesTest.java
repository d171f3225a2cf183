package org.rallypoint;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;
import static org.rallypoint.CallOptions.DEFAULT;
import static org.rallypoint.Jobs.assertFails;
import static org.rallypoint.Jobs.assertInvalid;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class CollectivesTest {
  private static ByteBuffer direct(int size) {
    return ByteBuffer.allocateDirect(size).order(ByteOrder.nativeOrder());
  }

  @Test
  void accessorsDescribeTheGroup() {
    Jobs.succeed(comm -> {
      assertArrayEquals(new int[] {0, 1}, comm.allgather(new int[] {comm.rank()}));
      assertEquals(List.of(2, 2, comm.rank(), 0),
          List.of(comm.worldSize(), comm.localWorldSize(), comm.localRank(), comm.generation()));
      assertTrue(comm.isDistributed() && !comm.isFederated() && !comm.processorName().isEmpty());
      comm.allreduce(new byte[1000]);
      Stats stats = comm.stats();
      assertEquals(2, stats.calls());
      assertTrue(stats.bytesSent() >= 500 && stats.bytesReceived() >= 500 && !stats.timeWaiting().isNegative());
    });
    try (Communicator alone = Communicator.join(Map.of("backend", "solo", "log_level", "off"))) {
      assertFalse(alone.isDistributed());
      alone.print("unseen");
    }
  }

  @Test
  void everyPrimitiveArrayAndOperatorReduces() {
    Jobs.succeed(comm -> {
      int mine = comm.rank() == 0 ? 3 : 6;
      assertArrayEquals(new byte[] {-6}, comm.allreduce(new byte[] {(byte) -mine}, Op.MIN));
      assertArrayEquals(new short[] {2}, comm.allreduce(new short[] {(short) mine}, Op.BIT_AND));
      assertArrayEquals(new char[] {60000}, comm.allreduce(new char[] {(char) (10000 * mine)}, Op.MAX));
      assertArrayEquals(new int[] {7}, comm.allreduce(new int[] {mine}, Op.BIT_OR));
      assertArrayEquals(new long[] {5L << 40}, comm.allreduce(new long[] {(long) mine << 40}, Op.BIT_XOR));
      assertArrayEquals(new float[] {4.5f}, comm.allreduce(new float[] {mine}, Op.MEAN));
      assertArrayEquals(new int[] {18}, comm.allreduce(new int[] {mine}, Op.PRODUCT));
      assertArrayEquals(new double[] {9}, comm.allreduce(new double[] {mine}));
      assertArrayEquals(new double[0], comm.allreduce(new double[0]));
      short[] halfOne = {0x3c00};
      assertArrayEquals(new short[] {0x4000}, comm.allreduce(halfOne, Op.SUM, DEFAULT.withType(DataType.FLOAT16)));
    });
  }

  @Test
  void buffersAreUsedFromPositionToLimit() {
    Jobs.succeed(comm -> {
      FloatBuffer floats = direct(16).asFloatBuffer().put(new float[] {1, 2, 3, 4}).position(1).limit(3);
      comm.allreduce(floats);
      assertEquals(FloatBuffer.wrap(new float[] {4, 6}), floats);
      assertEquals(FloatBuffer.wrap(new float[] {1, 4, 6, 4}), floats.clear());

      int[] ints = {1, 2, 3, 4};
      comm.allreduce(IntBuffer.wrap(ints, 1, 2).slice().position(1));
      assertArrayEquals(new int[] {1, 2, 6, 4}, ints);

      ByteBuffer unaligned = direct(9).putDouble(1, 1.5).position(1);
      assertEquals(3, comm.allreduce(unaligned, Op.SUM, DEFAULT.withType(DataType.FLOAT64)).getDouble(1));
    });
  }

  @Test
  void aLongListIsOneCall() {
    Jobs.succeed(comm -> {
      List<float[]> layers = Stream.generate(() -> new float[] {1, 2}).limit(500).collect(Collectors.toList());
      comm.allreduce(layers).forEach(layer -> assertArrayEquals(new float[] {2, 4}, layer));
      assertEquals(1, comm.stats().calls());
    });
  }

  @Test
  void theOtherCollectivesPlaceDataByRank() {
    Jobs.succeed(comm -> {
      int rank = comm.rank();
      assertArrayEquals(new long[] {1, 7}, comm.broadcast(new long[] {rank, 7 * rank}, 1));
      IntBuffer all = direct(8).asIntBuffer().put(rank, 5 + rank);
      comm.allgather(all.duplicate().position(rank).limit(rank + 1), all, DEFAULT);
      assertEquals(IntBuffer.wrap(new int[] {5, 6}), all);
      double[][] parts = {{}, {1, 2}};
      assertArrayEquals(parts, comm.allgatherv(parts[rank]).toArray());
      assertArrayEquals(new int[] {2 + 2 * rank}, comm.reduceScatter(new int[] {1, 2}, new int[1], Op.SUM));
      int[] counts = {0, 2};
      assertArrayEquals(parts[rank], comm.reduceScatter(parts[1], new double[2 * rank], counts, Op.MAX, DEFAULT));
      byte[] merged = comm.allreducev(new byte[] {(byte) rank}, (first, second) -> new byte[] {first[0], 9, second[0]});
      assertArrayEquals(new byte[] {0, 9, 1}, merged);
    });
  }

  @Test
  void rootedCollectivesNeedTheWholeOnlyAtTheRoot() {
    Jobs.succeed(comm -> {
      int rank = comm.rank();
      boolean isRoot = rank == 1;
      assertArrayEquals(new int[] {isRoot ? 7 : 3}, comm.reduce(new int[] {3 + rank}, Op.SUM, 1));
      assertArrayEquals(isRoot ? new long[] {5, 6} : new long[0], comm.gather(new long[] {5 + rank}, 1));
      IntBuffer all = comm.gather(new int[] {rank}, isRoot ? direct(8).asIntBuffer() : null, 1, DEFAULT);
      assertEquals(isRoot ? IntBuffer.wrap(new int[] {0, 1}) : null, all);
      double[][] parts = {{1, 2}, {}};
      assertArrayEquals(isRoot ? parts : new double[0][], comm.gatherv(parts[rank], 1).toArray());
      assertArrayEquals(new int[] {8 + rank}, comm.scatter(isRoot ? new int[] {8, 9} : null, new int[1], 1));
      int[] counts = isRoot ? new int[] {2, 0} : null;
      assertArrayEquals(parts[rank], comm.scatterv(parts[1 - rank], counts, 1));
      double[] known = new double[parts[rank].length];
      assertArrayEquals(parts[rank], comm.scatterv(isRoot ? parts[0] : null, counts, known, 1, DEFAULT));
      List<Object> list = comm.broadcast(List.of(new int[] {rank}, new double[] {rank, 2 * rank}), 1);
      assertArrayEquals(new Object[] {new int[] {1}, new double[] {1, 2}}, list.toArray());
    });
  }

  @Test
  void alltoallGivesEachRankItsBlocks() {
    Jobs.succeed(comm -> {
      int rank = comm.rank();
      assertArrayEquals(new int[] {rank, 10 + rank}, comm.alltoall(new int[] {10 * rank, 10 * rank + 1}, new int[2]));
      short[] input = rank == 0 ? new short[] {1, 2, 3} : new short[] {4};
      int[] counts = rank == 0 ? new int[] {1, 2} : new int[] {0, 1};
      short[][] expected = rank == 0 ? new short[][] {{1}, {}} : new short[][] {{2, 3}, {4}};
      assertArrayEquals(expected, comm.alltoallv(input, counts).toArray());
      short[] output = comm.alltoallv(input, counts, new short[1 + 2 * rank], new int[] {1 + rank, rank}, DEFAULT);
      assertArrayEquals(rank == 0 ? new short[] {1} : new short[] {2, 3, 4}, output);
    });
  }

  @Test
  void ranksThatDifferInTheirElementTypeAllFail() {
    List<BiConsumer<Communicator, Object>> calls =
        List.of((comm, data) -> comm.broadcast(data, 0), Communicator::allgather, Communicator::allgatherv,
            (comm, data) -> comm.gather(data, 0), (comm, data) -> comm.alltoallv(data, new int[] {1, 0}));
    for (BiConsumer<Communicator, Object> call : calls) {
      Jobs.fail(comm -> assertFails(ErrorCode.MISMATCH, "gave int64",
          () -> call.accept(comm, comm.rank() == 0 ? new double[1] : new long[] {7})));
    }
    Jobs.fail(comm -> assertFails(ErrorCode.MISMATCH, "gave float16", () -> comm.broadcast(
        direct(2).asShortBuffer(), 0, comm.rank() == 0 ? DEFAULT : DEFAULT.withType(DataType.FLOAT16))));
    Jobs.fail(comm -> assertFails(ErrorCode.MISMATCH, "3 bytes",
        () -> comm.allgatherv(comm.rank() == 0 ? new int[1] : new byte[3])));
  }

  @Test
  void bytesMixWithAnyType() {
    Jobs.succeed(comm -> {
      boolean isTyped = comm.rank() == 0;
      ByteBuffer bytes = direct(8);
      comm.broadcast(isTyped ? new double[] {1.5} : bytes, 0);
      assertEquals(isTyped ? 0 : 1.5, bytes.getDouble(0));
      Object all = comm.allgather(isTyped ? new short[] {0x0101} : new byte[] {2, 2});
      assertTrue(Objects.deepEquals(isTyped ? new short[] {0x0101, 0x0202} : new byte[] {1, 1, 2, 2}, all));
      comm.allreduce(isTyped ? new double[] {1} : bytes, Op.SUM, DEFAULT.withType(DataType.FLOAT64));
      assertEquals(isTyped ? 0 : 2.5, bytes.getDouble(0));
    });
  }

  @Test
  void badDataIsRefusedBeforeAnythingIsSent() {
    Jobs.succeed(comm -> {
      assertInvalid("null", () -> comm.allreduce(null));
      assertInvalid("null", () -> comm.allreduce(new int[1], null));
      assertInvalid("null", () -> comm.barrier(null));
      assertInvalid("null", () -> comm.print(null));
      assertInvalid("null", () -> comm.allreducev(null, (first, second) -> first));
      assertInvalid("Integer[]", () -> comm.allreduce(new Integer[1]));
      assertInvalid("boolean[]", () -> comm.broadcast(new boolean[1], 0));
      assertInvalid("read-only", () -> comm.allreduce(direct(4).asReadOnlyBuffer()));
      assertInvalid("nativeOrder", () -> comm.allreduce(ByteBuffer.allocateDirect(4).asFloatBuffer()));
      assertInvalid("hides its array",
          () -> comm.allreduce(ByteBuffer.allocate(4).order(ByteOrder.nativeOrder()).asFloatBuffer()));
      assertInvalid("FLOAT64", () -> comm.allreduce(new byte[7], Op.SUM, DEFAULT.withType(DataType.FLOAT64)));
      assertInvalid("FLOAT64", () -> comm.allreduce(new float[2], Op.SUM, DEFAULT.withType(DataType.FLOAT64)));
      assertInvalid("operator is mean", () -> comm.allreduce(new int[1], Op.MEAN));
      assertInvalid("root is 2", () -> comm.broadcast(new int[1], 2));
      assertInvalid("expected 4 INT32", () -> comm.allgather(new int[2], new int[3], DEFAULT));
      assertInvalid("takes an array", () -> comm.allgatherv(direct(1)));
      assertInvalid("the input has 3", () -> comm.reduceScatter(new int[3], new int[2], Op.SUM));
      assertInvalid("the output has", () -> comm.reduceScatter(new long[2], new int[1], Op.SUM));
      assertInvalid("negative", () -> comm.reduceScatter(new int[1], new int[2], new int[] {2, -1}, Op.SUM, DEFAULT));
      int rank = comm.rank();
      assertInvalid("expected 2 INT32", () -> comm.gather(new int[1], new int[1], rank, DEFAULT));
      assertInvalid("the input has 3", () -> comm.scatter(new int[3], new int[1], rank));
      assertInvalid("expected 3 INT32", () -> comm.scatterv(new int[2], new int[] {1, 2}, rank));
      assertInvalid("INT64", () -> comm.scatterv(new int[2], new int[] {1, 1}, new long[1], rank, DEFAULT));
      assertInvalid("root is 2", () -> comm.scatterv(new int[2], null, 2));
      assertInvalid("a multiple of 2", () -> comm.alltoall(new int[3], new int[3]));
      assertInvalid("the output has 2", () -> comm.alltoall(new int[4], new int[2]));
      assertInvalid("expected 2, none", () -> comm.alltoallv(new int[1], new int[] {1}));
      int[] ones = {1, 1};
      assertInvalid("the output has 1", () -> comm.alltoallv(new int[2], ones, new int[1], ones, DEFAULT));
      assertInvalid("timeout is -1", () -> comm.barrier(DEFAULT.withTimeout(Duration.ofSeconds(-1))));
      assertEquals(0, comm.stats().calls());
      comm.barrier();
    });
  }

  @Test
  void federatedPartiesUseTheSameClasses() {
    assumeTrue(Boolean.getBoolean("federated"), "this build has no federated plug-in");
    try (Tracker server = Jobs.tracker(2, Map.of("protocol", "federated", "plaintext", true))) {
      Jobs.runWorkers(server, 2, comm -> {
        assertTrue(comm.isFederated());
        assertFails(ErrorCode.UNSUPPORTED, "split", () -> comm.split(0));
        assertArrayEquals(new int[] {6}, comm.allreduce(new int[] {comm.rank() + 2}, Op.PRODUCT));
      });
      server.waitFor();
    }
  }
}
