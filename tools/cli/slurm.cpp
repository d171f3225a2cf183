#include "slurm.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <charconv>

#include "console.hpp"
#include "posix.hpp"

namespace rallypoint::cli {
namespace {

/// Splits at the commas that are outside brackets.
std::vector<std::string_view> split_node_list(std::string_view list) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  bool in_brackets = false;
  for (std::size_t at = 0; at < list.size(); ++at) {
    if (list[at] == '[' || list[at] == ']') in_brackets = list[at] == '[';
    if (list[at] != ',' || in_brackets) continue;
    parts.push_back(list.substr(start, at - start));
    start = at + 1;
  }
  parts.push_back(list.substr(start));
  return parts;
}

unsigned node_number(std::string_view digits) {
  unsigned number = 0;
  const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (parsed.ec != std::errc() || parsed.ptr != digits.data() + digits.size()) {
    throw UsageError(fmt::format("Slurm's list of nodes has \"{}\" where a number should be", printable(digits)));
  }
  return number;
}

void expand_nodes(const std::string& prefix, std::string_view rest, std::size_t most, std::vector<std::string>& names) {
  const std::size_t open = rest.find('[');
  const std::size_t close = rest.find(']', open);
  if (close == std::string_view::npos) {
    if (names.size() < most) names.push_back(prefix + std::string(rest));
    return;
  }
  for (const std::string_view range : split_node_list(rest.substr(open + 1, close - open - 1))) {
    const std::string_view first = range.substr(0, range.find('-'));
    const unsigned last = node_number(range.substr(range.find('-') + 1));
    for (std::size_t number = node_number(first); number <= last && names.size() < most; ++number) {
      expand_nodes(fmt::format("{}{}{:0{}}", prefix, rest.substr(0, open), number, first.size()),
                   rest.substr(close + 1), most, names);
    }
  }
}

bool resolves(const std::string& name) {
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, nullptr, &found) != 0) return false;
  freeaddrinfo(found);
  return true;
}

/// Empty if there is no `scontrol`, as in most containers. It has a time limit of its own.
std::string scontrol_show_node(std::string name) {
  Pipe output = Pipe::open();
  std::array<std::string, 3> words{"scontrol", "show", "node"};
  const std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(), name.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.write_end.get(), STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {};
  output.write_end = {};
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t size = 0; (size = read(output.read_end.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), static_cast<std::size_t>(size));
  }
  waitpid(child, nullptr, 0);
  return text;
}

}  // namespace

std::vector<std::string> slurm_nodes(std::string_view list, std::size_t most) {
  std::vector<std::string> names;
  for (const std::string_view pattern : split_node_list(list)) expand_nodes("", pattern, most, names);
  return names;
}

std::string slurm_node_address(const std::string& name) {
  // Asking costs Slurm's one controller a request from every node.
  if (resolves(name)) return name;
  constexpr std::string_view key = " NodeAddr=";
  const std::string node = scontrol_show_node(name);
  const std::size_t found = node.find(key);
  if (found == std::string::npos) return name;
  const std::size_t start = found + key.size();
  return node.substr(start, node.find_first_of(" \n", start) - start);
}

}  // namespace rallypoint::cli
