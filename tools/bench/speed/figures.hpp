#pragma once

#include <chrono>
#include <cstdio>
#include <exception>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

// What the measuring programs share. Each is one rank of a job: its first argument is the task, and it prints lines of
// "= NAME VALUE".

namespace bench {

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline void report(const std::string& name, double value) {
  std::printf("= %s %.15g\n", name.c_str(), value);
  std::fflush(stdout);
}

/// The number after the first "FIELD:" in a file of /proc.
inline double kernel_figure(const char* path, const std::string& field) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    line.erase(0, line.find_first_not_of(' '));
    if (line.starts_with(field + ':')) return std::stod(line.substr(field.size() + 1));
  }
  throw std::runtime_error("the kernel does not report " + field);
}

inline double status_bytes(const std::string& field) { return 1024 * kernel_figure("/proc/self/status", field); }

/// Gives the exit status.
inline int run_task(void (*run)(const std::vector<std::string>&), int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace bench
