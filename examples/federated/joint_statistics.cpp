// Each party keeps a file of measurements. All learn the count, mean and standard deviation of the pooled data, and
// no measurement leaves its party: the server sees three numbers from each.
#include <rallypoint/worker.hpp>

#include <array>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

std::vector<double> read_numbers(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot open " + path);
  std::vector<double> numbers;
  for (double number = 0; file >> number;) numbers.push_back(number);
  if (!file.eof()) throw std::runtime_error(path + " holds something other than numbers");
  return numbers;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fputs("Usage: joint_statistics FILE, with the federated settings in the environment\n", stderr);
    return 2;
  }
  auto comm = rallypoint::Communicator::join();
  const std::vector<double> mine = read_numbers(argv[1]);

  std::array totals{static_cast<double>(mine.size()), std::reduce(mine.begin(), mine.end())};
  comm.allreduce(totals);
  const auto [count, sum] = totals;
  if (count < 2) throw std::runtime_error("the parties have fewer than two measurements between them");
  const double mean = sum / count;

  double squares = 0;
  for (const double value : mine) squares += (value - mean) * (value - mean);
  comm.allreduce(&squares, 1);

  std::printf("party %d has %zu of %.0f measurements; mean %.4f, standard deviation %.4f\n", comm.rank(), mine.size(),
              count, mean, std::sqrt(squares / (count - 1)));
  comm.leave();
} catch (const std::exception& error) {
  std::fprintf(stderr, "joint_statistics: %s\n", error.what());
  return 1;
}
