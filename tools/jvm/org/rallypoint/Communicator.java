package org.rallypoint;

import static org.rallypoint.RallypointException.invalid;
import static org.rallypoint.RallypointException.required;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BinaryOperator;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/**
 * One rank's membership of a group.
 *
 * <p><em>Data</em> is a primitive array of numbers or a {@link java.nio.Buffer} in native byte order. Of a buffer, the
 * elements from its position to its limit are used, and neither moves. Direct buffers are used in place; arrays are
 * copied, so that a wait never holds up the garbage collector.
 *
 * <p>One thread makes calls at a time. The accessors, {@link #abort} and {@link #close} are safe from any thread.
 * Interrupting a thread that waits aborts the job, ends the call with {@link ErrorCode#CANCELLED} and leaves the
 * thread's flag set. An exception that ends the thread that joined aborts the job, unless it has been left.
 */
public final class Communicator implements AutoCloseable {
  /**
   * The work that {@link #recover} runs.
   *
   * @param <E> what it may throw
   */
  @FunctionalInterface
  public interface Body<E extends Exception> {
    /** Does the work, from the newest checkpoint, or from the start if there never was one. */
    void run(Optional<byte[]> state) throws E;
  }

  /**
   * The work that {@link #call} runs.
   *
   * @param <R> what it returns
   * @param <E> what it may throw
   */
  @FunctionalInterface
  public interface Task<R, E extends Exception> {
    /** Does this rank's part of the job. */
    R call(Communicator comm) throws E;
  }

  private static final int CAUSES_SHOWN = 4;

  private final Handle handle;
  private final ThreadWatch joiningThread;
  private final AtomicBoolean inCall = new AtomicBoolean();
  private final AtomicBoolean inRecover = new AtomicBoolean();
  private final String processorName;
  private volatile long[] membership;
  private volatile boolean callerKnowsOfFailure;
  private volatile boolean hasFinished;

  private Communicator(long comm) {
    handle = new Handle(comm, Native::freeCommunicator, "communicator");
    processorName = Native.text(Native.processorName(comm));
    membership = Native.membership(comm);
    joiningThread = ThreadWatch.onThisThread(this::abortWith);
  }

  /** Joins the group that the environment names, or runs alone if it names none. */
  public static Communicator join() {
    return join(Map.of());
  }

  /** Returns once the whole group has formed. What {@code settings} leaves unset comes from the environment. */
  public static Communicator join(Map<String, ?> settings) {
    Native.load();
    return new Communicator(Native.join(Settings.toJson(settings)));
  }

  /** As {@link #call(Map, Task)}, in the group that the environment names. */
  public static <R, E extends Exception> R call(Task<R, E> task) throws E {
    return call(Map.of(), task);
  }

  /**
   * Joins, runs {@code task}, leaves, and returns its result. Whatever {@code task} throws aborts the job with its
   * text, and is thrown on.
   */
  public static <R, E extends Exception> R call(Map<String, ?> settings, Task<R, E> task) throws E {
    required(task, "task");
    try (Communicator comm = join(settings)) {
      try {
        return task.call(comm);
      } catch (Throwable error) {
        comm.abortWith(error);
        throw error;
      }
    }
  }

  /** Returns this worker's rank, from 0. */
  public int rank() {
    return (int) membership[0];
  }

  /** Returns the number of ranks. */
  public int worldSize() {
    return (int) membership[1];
  }

  /** Returns this worker's number among those on its host. */
  public int localRank() {
    return (int) membership[2];
  }

  /** Returns the number of ranks on this host. */
  public int localWorldSize() {
    return (int) membership[3];
  }

  /** Returns the group's generation, from 0; it grows with {@link #rejoin}. */
  public int generation() {
    return (int) membership[4];
  }

  /** Returns false if this program runs alone, without a tracker or any other group. */
  public boolean isDistributed() {
    return membership[5] != 0;
  }

  /** Returns whether the backend is {@code federated}. */
  public boolean isFederated() {
    return membership[6] != 0;
  }

  /** Returns this host's name. */
  public String processorName() {
    return processorName;
  }

  /** Returns the totals since joining. */
  public Stats stats() {
    return new Stats(handle.get(Native::stats));
  }

  /** Sums {@code data} over all ranks, in place, and returns it. */
  public <D> D allreduce(D data) {
    return allreduce(data, Op.SUM);
  }

  /** Reduces {@code data} over all ranks, in place, and returns it. A {@link List} of data goes as one call. */
  public <D> D allreduce(D data, Op op) {
    return allreduce(data, op, CallOptions.DEFAULT);
  }

  /** As {@link #allreduce(Object, Op)}, with options. */
  public <D> D allreduce(D data, Op op, CallOptions options) {
    if (data instanceof List) {
      Region[] list = ((List<?>) data).stream().map(item -> Region.writable(item, options)).toArray(Region[]::new);
      run(comm -> Native.allreduceList(comm, list, number(op), required(options, "options")));
    } else {
      run(comm -> Native.allreduce(comm, Region.writable(data, options), number(op), options));
    }
    return data;
  }

  /** Replaces the contents of {@code data} with rank {@code root}'s, and returns it. */
  public <D> D broadcast(D data, int root) {
    return broadcast(data, root, CallOptions.DEFAULT);
  }

  /** As {@link #broadcast(Object, int)}, with options. */
  public <D> D broadcast(D data, int root, CallOptions options) {
    run(comm -> Native.broadcast(comm, Region.writable(data, options), root, options));
    return data;
  }

  /** Returns a new array with every rank's {@code array} in rank order. All have the same length. */
  public <A> A allgather(A array) {
    long size = Region.readable(array, CallOptions.DEFAULT).size();
    return allgather(array, Region.arrayLike(array, size * worldSize()), CallOptions.DEFAULT);
  }

  /** Fills {@code all} with every rank's data in rank order, and returns it. {@code mine} may be its own part. */
  public <D> D allgather(Object mine, D all, CallOptions options) {
    run(comm -> {
      Region input = Region.readable(mine, options);
      Region output = Region.writable(all, options);
      output.expect("the output", input, input.count() * worldSize());
      Native.allgather(comm, input, output, options);
    });
    return all;
  }

  /** Returns every rank's array in rank order. Their lengths may differ. */
  public <A> List<A> allgatherv(A array) {
    return allgatherv(array, CallOptions.DEFAULT);
  }

  /** As {@link #allgatherv(Object)}, with options. */
  public <A> List<A> allgatherv(A array, CallOptions options) {
    A empty = Region.arrayLike(array, 0);
    List<A> all = new ArrayList<>();
    for (byte[] bytes : get(comm -> Native.allgatherv(comm, Region.readable(array, options), options))) {
      A part = Region.arrayLike(empty, bytes.length);
      Native.copy(bytes, Region.writable(part, CallOptions.DEFAULT));
      all.add(part);
    }
    return all;
  }

  /** {@code input} holds a block like {@code output} for each rank. Rank r gets the reduction of every block r. */
  public <D> D reduceScatter(Object input, D output, Op op) {
    return reduceScatter(input, output, op, CallOptions.DEFAULT);
  }

  /** As {@link #reduceScatter(Object, Object, Op)}, with options. */
  public <D> D reduceScatter(Object input, D output, Op op, CallOptions options) {
    int[] counts = new int[worldSize()];
    Arrays.fill(counts, (int) Region.writable(output, options).count());
    return reduceScatter(input, output, counts, op, options);
  }

  /** As {@link #reduceScatter(Object, Object, Op)}, with {@code counts[r]} elements in block r. */
  public <D> D reduceScatter(Object input, D output, int[] counts, Op op, CallOptions options) {
    long[] blocks = Arrays.stream(required(counts, "counts")).asLongStream().toArray();
    run(comm -> {
      if (blocks.length != worldSize() || Arrays.stream(blocks).anyMatch(count -> count < 0)) {
        throw invalid("counts is " + Arrays.toString(blocks) + "; expected " + worldSize() + ", none of them negative");
      }
      Region from = Region.readable(input, options);
      Region to = Region.writable(output, options);
      from.expect("the input", from, Arrays.stream(blocks).sum());
      to.expect("the output", from, blocks[rank()]);
      Native.reduceScatter(comm, from, to, blocks, number(op), options);
    });
    return output;
  }

  /** Returns the merge of all ranks' values, in a fixed order. {@code merge} must be associative. */
  public byte[] allreducev(byte[] value, BinaryOperator<byte[]> merge) {
    return allreducev(value, merge, CallOptions.DEFAULT);
  }

  /** As {@link #allreducev(byte[], BinaryOperator)}, with options. */
  public byte[] allreducev(byte[] value, BinaryOperator<byte[]> merge, CallOptions options) {
    required(merge, "merge");
    BinaryOperator<byte[]> telling = (first, second) -> {
      try {
        return required(merge.apply(first, second), "the merged value");
      } catch (Throwable error) {
        abortWith(error);
        throw error;
      }
    };
    return get(comm -> Native.allreducev(comm, required(value, "the value"), telling, required(options, "options")));
  }

  /** Returns once every rank has called it. */
  public void barrier() {
    barrier(CallOptions.DEFAULT);
  }

  /** As {@link #barrier()}, with options. */
  public void barrier(CallOptions options) {
    run(comm -> Native.barrier(comm, required(options, "options")));
  }

  /** Returns whether the group has failed in a way that {@link #rejoin} can mend. */
  public boolean canRejoin() {
    boolean[] answer = {false};
    handle.runIfOpen(comm -> answer[0] = Native.canRejoin(comm));
    return answer[0];
  }

  /** After {@link ErrorCode#PEER_LOST}, waits for the next generation. The rank and the world size may change. */
  public void rejoin() {
    run(comm -> {
      try {
        Native.rejoin(comm);
        callerKnowsOfFailure = false;
      } finally {
        membership = Native.membership(comm);
      }
    });
  }

  /**
   * Keeps a copy of the data in {@code state}, which must be the same on all ranks. In a job that can recover, ranks
   * whose n-th checkpoints differ get {@link ErrorCode#MISMATCH} from the next collective.
   */
  public void checkpoint(Object state) {
    run(comm -> Native.checkpoint(comm, Region.readable(state, CallOptions.DEFAULT)));
  }

  /** Returns the newest checkpoint that any member holds, or nothing if there never was one. A collective. */
  public Optional<byte[]> restore() {
    return restore(CallOptions.DEFAULT);
  }

  /** As {@link #restore()}, with options. */
  public Optional<byte[]> restore(CallOptions options) {
    return Optional.ofNullable(get(comm -> Native.restore(comm, required(options, "options"))));
  }

  /**
   * Commits the work: once this has returned on any rank, no rank does it again. Later collectives work, but any
   * failure before leaving still fails the job, and the calls of recovery are refused.
   */
  public void finish() {
    finish(CallOptions.DEFAULT);
  }

  /** As {@link #finish()}, with options. */
  public void finish(CallOptions options) {
    run(comm -> Native.finish(comm, required(options, "options")));
    hasFinished = true;
  }

  /**
   * Runs {@code body} on the restored state and finishes; after a failure that {@link #canRejoin}, rejoins and does so
   * again. Anything else that {@code body} throws aborts the job with its text, and is thrown on.
   */
  public <E extends Exception> void recover(Body<E> body) throws E {
    required(body, "body");
    // A misplaced call is refused here, before it could abort the job.
    run(comm -> {
      if (hasFinished) {
        throw invalid("recover was called after finish, when the work is committed and nothing can be recovered any "
            + "more; recover ends with finish, so do all the work in one recover");
      }
      if (inRecover.getAndSet(true)) {
        throw invalid("recover was called inside recover, whose work it would commit too soon; do all the work in one");
      }
    });
    try {
      while (!attempt(body)) {
        rejoin();
      }
    } finally {
      inRecover.set(false);
    }
  }

  private boolean canRecoverFrom(RallypointException error) {
    boolean[] answer = {false};
    handle.runIfOpen(comm -> answer[0] = Native.canRecoverFrom(comm, error.code().ordinal() + 1));
    return answer[0];
  }

  /** Returns false after a loss. */
  private <E extends Exception> boolean attempt(Body<E> body) throws E {
    try {
      body.run(restore());
      finish();
      return true;
    } catch (Throwable error) {
      if (error instanceof RallypointException && canRecoverFrom((RallypointException) error)) {
        return false;
      }
      abortWith(error);
      throw error;
    }
  }

  /** Shows a line at the tracker, or on standard error without one. It waits while the log's reader is far behind. */
  public void print(String text) {
    run(comm -> Native.print(comm, Native.utf8(text, "the text")));
  }

  /** Ends the job: every rank gets {@link ErrorCode#ABORTED} with this text. After leaving, it does nothing. */
  public void abort(String message) {
    callerKnowsOfFailure = true;
    handle.runIfOpen(comm -> Native.abort(comm, Native.utf8(String.valueOf(message), "the message")));
  }

  private void abortWith(Throwable error) {
    StringBuilder text = new StringBuilder(error.toString());
    Throwable cause = error.getCause();
    for (int shown = 0; cause != null && shown < CAUSES_SHOWN; shown++, cause = cause.getCause()) {
      if (text.indexOf(cause.toString()) < 0) {
        text.append("; caused by ").append(cause);
      }
    }
    abort(text.toString());
  }

  /** Ends this rank's part without waiting for the others; the same as {@link #close}. */
  public void leave() {
    close();
  }

  /**
   * Leaves the group, and throws its failure if no earlier call has. If another thread is inside a call, it aborts the
   * job instead. Closing twice does nothing.
   */
  @Override
  public void close() {
    handle.close(comm -> {
      joiningThread.end();
      if (!inCall.compareAndSet(false, true)) {
        Native.abort(comm, Native.utf8("its communicator was closed during a call", "the message"));
        return;
      }
      try {
        Native.leave(comm);
      } catch (RallypointException error) {
        if (!callerKnowsOfFailure) {
          throw error;
        }
      } finally {
        inCall.set(false);
      }
    });
  }

  private static int number(Op op) {
    return required(op, "the operator").ordinal();
  }

  // Sizes are checked against the world size inside the call, where no other thread's rejoin can change it.
  private <T> T get(LongFunction<T> call) {
    return handle.get(comm -> {
      if (!inCall.compareAndSet(false, true)) {
        throw invalid("this communicator is in another call; use it from one thread at a time");
      }
      try {
        return call.apply(comm);
      } catch (RallypointException error) {
        if (error.code() != ErrorCode.INVALID_ARGUMENT) {
          callerKnowsOfFailure = true;
        }
        throw error;
      } finally {
        inCall.set(false);
      }
    });
  }

  private void run(LongConsumer call) {
    get(comm -> {
      call.accept(comm);
      return null;
    });
  }
}
