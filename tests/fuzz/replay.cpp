// Feeds a fuzz target every file in a directory, and every prefix of each, without libFuzzer.
#include <filesystem>
#include <fstream>
#include <iterator>
#include <vector>

#include "fuzz.hpp"

int main(int argc, char** argv) {
  fuzz::require(argc == 2, "the only argument is a corpus directory");
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
    std::ifstream file(entry.path(), std::ios::binary);
    const std::vector<std::uint8_t> input(std::istreambuf_iterator<char>(file), {});
    for (auto end = input.begin(); end != input.end(); ++end) {
      // A block of exactly this size lets a sanitizer see a read past its end.
      const std::vector<std::uint8_t> prefix(input.begin(), end + 1);
      LLVMFuzzerTestOneInput(prefix.data(), prefix.size());
    }
    ++files;
  }
  fuzz::require(files > 0, "the corpus has files");
}
