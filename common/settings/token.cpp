#include "common/settings/token.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>

#include "common/base/descriptor.hpp"
#include "common/base/failure.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

constexpr int most_token_bytes = 4096;

const std::string& text_of(const Setting& setting) { return **std::get<std::optional<std::string>*>(setting.member); }

/// Enough of the file to tell whether it is too long.
std::string read_start(const Setting& file) {
  const std::string& path = text_of(file);
  const auto unreadable = [&] {
    const std::string cause = system_message(errno);
    reject_argument(fmt::format("{} is {}, which cannot be read: {}", file.source, in_quotes(path), cause));
  };
  // Opening must not block, but reading may: the file can be a pipe from a secret store.
  const Descriptor input = Descriptor::open([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  if (!input || ::fcntl(input.get(), F_SETFL, 0) != 0) unreadable();
  std::string text(std::size_t{2} * most_token_bytes, '\0');
  std::size_t size = 0;
  for (ssize_t count = 1; count != 0 && size < text.size();) {
    count = ::read(input.get(), text.data() + size, text.size() - size);
    if (count < 0 && errno != EINTR) unreadable();
    if (count > 0) size += static_cast<std::size_t>(count);
  }
  return text.substr(0, size);
}

}  // namespace

Setting token_setting(std::optional<std::string>& member) {
  return {.name = "token", .member = &member, .most = most_token_bytes, .secret = true};
}

std::string read_token(const Setting& token, const Setting& token_file) {
  if (token.origin < token_file.origin) return text_of(token);
  if (!token_file.is_set()) return {};
  if (token.origin == token_file.origin) {
    reject_argument(fmt::format("both {} and {} are set; keep one", token.source, token_file.source));
  }
  // Some editors start a file with a byte order mark, which would make a token that looks right and is refused.
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  std::string text = read_start(token_file);
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());

  const std::string place = fmt::format("the token in {}", in_quotes(text_of(token_file)));
  std::optional<std::string> value;
  token_setting(value).assign(text, token_file.origin, place);
  if (!value) reject_argument(fmt::format("{} is empty; write the job's token there", place));
  return *value;
}

}  // namespace rallypoint::detail
