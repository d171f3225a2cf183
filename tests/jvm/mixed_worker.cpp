// Makes the same calls as MixedWorker.java and the Python worker of test_jvm.py.
#include <array>
#include <cinttypes>
#include <cstdio>
#include <rallypoint/worker.hpp>

int main() {
  auto comm = rallypoint::Communicator::join();
  double sum = comm.rank() + 0.5;
  comm.allreduce(&sum, 1);
  int from_last = comm.rank();
  comm.broadcast(&from_last, 1, 2);
  const std::int64_t first = comm.allgather(std::array<std::int64_t, 1>{comm.rank() + 7}).front();
  std::printf("C++: %.1f %d %" PRId64 "\n", sum, from_last, first);
}
