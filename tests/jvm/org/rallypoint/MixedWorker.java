package org.rallypoint;

/** Makes the same calls as mixed_worker.cpp and the Python worker of test_jvm.py. */
final class MixedWorker {
  private MixedWorker() {}

  public static void main(String[] arguments) {
    try (Communicator comm = Communicator.join()) {
      double sum = comm.allreduce(new double[] {comm.rank() + 0.5})[0];
      int fromLast = comm.broadcast(new int[] {comm.rank()}, 2)[0];
      long first = comm.allgather(new long[] {comm.rank() + 7})[0];
      System.out.println("Java: " + sum + " " + fromLast + " " + first);
    }
  }
}
