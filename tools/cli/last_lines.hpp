#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "posix.hpp"

namespace rallypoint::cli {

/// The end of what one worker has written, kept in case it turns out to be the cause of a failure.
class LastLines {
 public:
  void add(int destination, std::string_view text);
  /// Those of stderr, unless stdout went on well after it. Of a line that was redrawn, only its last state.
  [[nodiscard]] std::vector<std::string> get() const;
  /// How many bytes those come from.
  [[nodiscard]] std::size_t size() const { return chosen().size(); }

 private:
  struct End {
    std::string text;
    Clock::time_point written;
  };

  [[nodiscard]] std::string_view chosen() const;

  End output_;
  End errors_;
};

}  // namespace rallypoint::cli
