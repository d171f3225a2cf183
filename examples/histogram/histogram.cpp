// Counts the bytes of some files, which the workers share out among themselves:
//
//   rallypoint run -n 4 -- histogram FILE...

#include <rallypoint/worker.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

namespace {

using Histogram = std::array<std::uint64_t, 256>;

void count_bytes(const std::string& path, Histogram& histogram) {
  std::ifstream file(path, std::ios::binary);
  std::vector<char> block(1 << 16);
  while (file) {
    file.read(block.data(), static_cast<std::streamsize>(block.size()));
    std::for_each_n(block.begin(), file.gcount(), [&](unsigned char byte) { ++histogram[byte]; });
  }
  if (!file.eof()) throw std::runtime_error("cannot read " + path);
}

std::uint64_t total(const Histogram& histogram) {
  return std::accumulate(histogram.begin(), histogram.end(), std::uint64_t{0});
}

void count_together(rallypoint::Communicator& comm, const std::vector<std::string>& paths) {
  Histogram histogram{};
  for (std::size_t i = comm.rank(); i < paths.size(); i += comm.world_size()) count_bytes(paths[i], histogram);
  const std::uint64_t mine = total(histogram);

  comm.allreduce(histogram, rallypoint::Op::sum);

  std::cout << "read " << mine << " bytes; all " << comm.world_size() << " workers read " << total(histogram)
            << " bytes in " << histogram['\n'] << " lines\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: histogram FILE...");
  auto comm = rallypoint::Communicator::join();
  try {
    count_together(comm, {argv + 1, argv + argc});
  } catch (const std::exception& error) {
    comm.abort(error.what());  // Every other worker gets this text.
    throw;
  }
  comm.leave();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
