#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace fuzz {

/// Each line as a frame. A fuzzer that had to keep the lengths right itself would seldom get past them.
inline std::string frame_lines(std::string_view text) {
  std::string stream;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    for (const unsigned shift : {24U, 16U, 8U, 0U}) stream += static_cast<char>(line.size() >> shift);
    stream += line;
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
  return stream;
}

}  // namespace fuzz
