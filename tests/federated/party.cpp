// A party that does what its input says, one command to a line, and leaves at the end of it.
#include <rallypoint/worker.hpp>

#include <algorithm>
#include <iostream>

namespace {

void obey(rallypoint::Communicator& comm, const std::string& command, const std::string& argument) {
  if (command == "print") return comm.print(argument);
  if (command != "sum") throw std::invalid_argument("unknown command " + command);
  std::vector<float> values(std::stoul(argument), static_cast<float>(comm.rank() + 1));
  comm.allreduce(values);
  const auto [least, most] = std::ranges::minmax(values);
  std::cout << "sums from " << least << " to " << most << '\n';
}

}  // namespace

int main() try {
  std::cout << std::unitbuf;
  auto comm = rallypoint::Communicator::join();
  std::cout << "joined\n";
  for (std::string command, argument; std::cin >> command >> argument;) obey(comm, command, argument);
  comm.leave();
} catch (const rallypoint::Error& error) {
  std::cout << to_string(error.code()) << " by " << error.rank().value_or(-1) << ": " << error.what() << '\n';
  return 1;
}
