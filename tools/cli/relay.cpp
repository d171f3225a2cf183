#include "relay.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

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
      stop_(eventfd(0, EFD_CLOEXEC), "cannot make an eventfd") {
  watch(stop_.get(), nullptr);
  thread_ = std::thread([this] { serve(); });
}

Relay::~Relay() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
  for (auto& [descriptor, stream] : streams_) {
    if (copy_some(stream)) copy_lines(stream, /*ended=*/true);
  }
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

bool Relay::wait_until_drained(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  return closed_.wait_until(lock, deadline, [this] { return streams_.empty(); });
}

bool Relay::lost_output() const {
  const std::scoped_lock lock(mutex_);
  return lost_output_;
}

void Relay::watch(int descriptor, Stream* stream) {
  epoll_event event{.events = EPOLLIN, .data = {.ptr = stream}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) throw_errno("cannot watch a pipe");
}

void Relay::serve() {
  while (true) {
    epoll_event event{};
    if (epoll_wait(epoll_.get(), &event, 1, -1) != 1) continue;
    auto* const stream = static_cast<Stream*>(event.data.ptr);
    if (stream == nullptr) return;
    if (copy_some(*stream)) continue;
    // Closing is not enough to unregister it while a child that has yet to exec holds a copy.
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, stream->source.get(), nullptr);
    const std::scoped_lock lock(mutex_);
    streams_.erase(stream->source.get());
    closed_.notify_all();
  }
}

bool Relay::copy_some(Stream& stream) {
  std::array<char, read_size> buffer;
  const ssize_t size = read(stream.source.get(), buffer.data(), buffer.size());
  if (size < 0) return errno == EAGAIN || errno == EINTR;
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
  if (write_all(stream.destination, lines)) return true;

  // The stream now closes, so its worker finds a broken pipe, as it would without us in between.
  const int error = errno;
  const std::scoped_lock lock(mutex_);
  if (error != EPIPE && !std::exchange(lost_output_, true)) {
    say("cannot write the workers' output: " + std::generic_category().message(error));
  }
  return false;
}

}  // namespace rallypoint::cli
