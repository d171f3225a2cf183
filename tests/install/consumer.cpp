#include <rallypoint/tracker.hpp>
#include <rallypoint/worker.hpp>

#include <cstdio>

int main() {
  auto comm = rallypoint::Communicator::join();
  std::vector<float> values{1};
  comm.allreduce(values, rallypoint::Op::sum);
  try {
    comm.broadcast(values, /*root=*/-1);
  } catch (const rallypoint::Error&) {  // Catching it shows that its type crosses the library's boundary.
    std::printf("sum %g\n", values[0]);
  }
  comm.leave();
}
