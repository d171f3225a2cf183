// Distributions ship fmt only as a shared library, which a wheel or a jar cannot rely on. Compiled without inlining,
// this file defines what the library's own calls need, so the linker never turns to that.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include <iterator>
#include <string>

namespace packaging {

[[gnu::used]] void instantiate_fmt(std::string& text) {
  fmt::format_to(std::back_inserter(text), "{}", fmt::format("{}", text));
}

}  // namespace packaging
