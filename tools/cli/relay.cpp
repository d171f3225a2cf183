#include "relay.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "console.hpp"

namespace rallypoint::cli {
namespace {

/// A pipe's usual capacity, so that one read empties it.
constexpr std::size_t read_size = std::size_t{64} << 10;
/// Longer lines are split, so that a worker that never ends its line cannot use up the launcher's memory.
constexpr std::size_t longest_line = std::size_t{1} << 20;

/// Once the workers have gone, their descendants get this much time, not counting our reader's, and this much room.
constexpr std::chrono::milliseconds time_for_leftovers{1000};
constexpr std::size_t room_for_leftovers = std::size_t{4} << 20;

/// The length of the first line with its ending, or 0 if it has none yet. A progress bar ends its lines with a lone
/// carriage return, which is known to be alone only once the next byte has come.
std::size_t first_line_length(std::string_view text) {
  const std::size_t end = text.find_first_of("\r\n");
  if (end == std::string_view::npos) return 0;
  if (text[end] == '\n') return end + 1;
  if (end + 1 == text.size()) return 0;
  return text[end + 1] == '\n' ? end + 2 : end + 1;
}

}  // namespace

Relay::Relay()
    : epoll_(epoll_create1(EPOLL_CLOEXEC), "cannot make an epoll instance"),
      orders_(eventfd(0, EFD_CLOEXEC), "cannot make an eventfd") {
  watch(orders_.get(), nullptr);
  thread_ = std::thread([this] { serve(); });
}

File Relay::open(int destination, std::string prefix) {
  Pipe pipe = Pipe::open();
  const int source = pipe.read_end.get();
  fcntl(source, F_SETFL, O_NONBLOCK);
  const std::scoped_lock lock(mutex_);
  Stream& stream = streams_[source] = {std::move(pipe.read_end), destination, std::move(prefix), {}};
  watch(source, &stream);
  return std::move(pipe.write_end);
}

void Relay::remark(std::string line) {
  const std::scoped_lock lock(mutex_);
  remarks_.push_back(std::move(line));
  eventfd_write(orders_.get(), 1);
}

bool Relay::finish() {
  if (thread_.joinable()) {
    std::unique_lock lock(mutex_);
    is_finishing_ = true;
    lock.unlock();
    eventfd_write(orders_.get(), 1);
    thread_.join();
  }
  return !lost_output_;
}

void Relay::watch(int descriptor, Stream* stream) {
  epoll_event event{.events = EPOLLIN, .data = {.ptr = stream}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) throw_errno("cannot watch a pipe");
}

void Relay::serve() {
  const auto next_event = [this](int milliseconds) {
    epoll_event event{};
    const bool has_come = epoll_wait(epoll_.get(), &event, 1, milliseconds) == 1;
    return has_come ? std::optional(static_cast<Stream*>(event.data.ptr)) : std::nullopt;
  };
  while (true) {
    const std::optional<Stream*> stream = next_event(-1);
    if (stream == nullptr && take_orders()) break;
    if (stream && *stream != nullptr && !copy_some(**stream)) forget(**stream);
  }
  for (auto& [descriptor, stream] : streams_) stream.bytes_read = 0;
  for (Clock::duration left = time_for_leftovers; !streams_.empty();) {
    const Clock::time_point start = Clock::now();
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(std::max(left, Clock::duration::zero()));
    Stream* const stream = next_event(static_cast<int>(wait.count())).value_or(nullptr);
    left -= Clock::now() - start;
    if (stream == nullptr && left <= Clock::duration::zero()) break;
    if (stream != nullptr && (!copy_some(*stream) || stream->bytes_read > room_for_leftovers)) forget(*stream);
  }
  for (auto& [descriptor, stream] : streams_) copy_lines(stream, /*ended=*/true);
}

bool Relay::take_orders() {
  eventfd_t count = 0;
  eventfd_read(orders_.get(), &count);
  std::unique_lock lock(mutex_);
  const std::vector<std::string> remarks = std::exchange(remarks_, {});
  const bool is_finishing = is_finishing_;
  lock.unlock();
  for (const std::string& line : remarks) say(line);
  return is_finishing;
}

void Relay::forget(Stream& stream) {
  // Closing is not enough to unregister it while a child that has yet to exec holds a copy.
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, stream.source.get(), nullptr);
  const std::scoped_lock lock(mutex_);
  streams_.erase(stream.source.get());
}

bool Relay::copy_some(Stream& stream) {
  std::array<char, read_size> buffer;
  const ssize_t size = read(stream.source.get(), buffer.data(), buffer.size());
  if (size < 0) return errno == EAGAIN || errno == EINTR;
  stream.bytes_read += static_cast<std::size_t>(size);
  stream.unfinished_line.append(buffer.data(), static_cast<std::size_t>(size));
  return copy_lines(stream, /*ended=*/size == 0) && size > 0;
}

bool Relay::copy_lines(Stream& stream, bool ended) {
  std::string lines;
  std::string_view rest = stream.unfinished_line;
  for (std::size_t length = 0; (length = first_line_length(rest)) > 0; rest.remove_prefix(length)) {
    lines.append(stream.prefix).append(rest.substr(0, length));
  }
  if (!rest.empty() && (ended || rest.size() >= longest_line)) {
    lines.append(stream.prefix).append(rest).append("\n");
    rest = {};
  }
  stream.unfinished_line.erase(0, stream.unfinished_line.size() - rest.size());
  if (write_lines(stream.destination, lines)) return true;

  // The stream now closes, so its worker finds a broken pipe, as it would without us in between.
  const int error = errno;
  if (error != EPIPE && !std::exchange(lost_output_, true)) {
    say("cannot write the workers' output: " + std::generic_category().message(error));
  }
  return false;
}

}  // namespace rallypoint::cli
