#include "output_relay.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace rallypoint::cli {
namespace {

using namespace std::chrono_literals;

/// A pipe's usual capacity, so that one read empties it.
constexpr std::size_t read_size = std::size_t{64} << 10;
/// A longer line is shown in parts, so that a worker that never ends its line cannot use up the launcher's memory.
constexpr std::size_t longest_line = std::size_t{256} << 10;
/// What C's stdio and its like write to a pipe at a time, wherever in a line that ends.
constexpr std::size_t stdio_block = 4096;

constexpr auto time_to_finish_a_line = 200ms;
constexpr auto time_to_hold_others = 800ms;

/// Once the workers have gone, their descendants get this much time, not counting our reader's, and this much room.
constexpr auto time_for_leftovers = 1s;
constexpr std::size_t room_for_leftovers = std::size_t{4} << 20;

/// Where the last line of `text` ends, or 0. A progress bar ends its lines with a lone carriage return, which is known
/// to be alone only once the next byte has come.
std::size_t end_of_lines(std::string_view text) {
  if (text.ends_with('\r')) text.remove_suffix(1);
  return text.find_last_of("\r\n") + 1;
}

}  // namespace

OutputRelay::OutputRelay()
    : epoll_(epoll_create1(EPOLL_CLOEXEC), "cannot make an epoll instance"),
      orders_(eventfd(0, EFD_CLOEXEC), "cannot make an eventfd") {
  watch(orders_.get(), nullptr);
  thread_ = std::thread([this] { serve(); });
}

OutputRelay::Pipes OutputRelay::open(int task, const std::string& prefix, const File* log) {
  const std::scoped_lock lock(mutex_);
  const auto last_lines = last_lines_[task] = std::make_shared<LastLines>();
  const auto open_stream = [&](int destination) {
    Pipe pipe = Pipe::open();
    const int source = pipe.read_end.get();
    fcntl(source, F_SETFL, O_NONBLOCK);
    watch(source, &(streams_[source] = {std::move(pipe.read_end), destination, {++authors_, prefix}, log, last_lines}));
    return std::move(pipe.write_end);
  };
  return {open_stream(STDOUT_FILENO), open_stream(STDERR_FILENO)};
}

void OutputRelay::remark(std::string line) {
  const std::scoped_lock lock(mutex_);
  remarks_.push_back(std::move(line));
  eventfd_write(orders_.get(), 1);
}

bool OutputRelay::finish() {
  if (thread_.joinable()) {
    std::unique_lock lock(mutex_);
    is_finishing_ = true;
    lock.unlock();
    eventfd_write(orders_.get(), 1);
    thread_.join();
  }
  return !lost_output_;
}

std::vector<std::string> OutputRelay::buried_last_lines(int task) const {
  const auto found = last_lines_.find(task);
  if (found == last_lines_.end()) return {};
  const bool are_in_sight = found->second == last_writer_ && last_writers_bytes_ >= last_writer_->size();
  return are_in_sight ? std::vector<std::string>{} : found->second->get();
}

void OutputRelay::watch(int descriptor, Stream* stream) {
  epoll_event event{.events = EPOLLIN, .data = {.ptr = stream}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) throw_errno("cannot watch a pipe");
}

std::optional<OutputRelay::Stream*> OutputRelay::next_event(Deadline deadline) {
  epoll_event event{};
  if (epoll_wait(epoll_.get(), &event, 1, milliseconds_until(deadline)) != 1) return {};
  return static_cast<Stream*>(event.data.ptr);
}

void OutputRelay::serve() {
  while (true) {
    const std::optional<Stream*> stream = next_event(next_show_);
    if (stream == nullptr && take_actions()) break;
    if (stream && *stream != nullptr && !copy_some(**stream)) forget(**stream);
    if (has_passed(next_show_)) show_overdue_lines();
  }
  copy_leftovers();
}

void OutputRelay::copy_leftovers() {
  for (auto& [descriptor, stream] : streams_) stream.bytes_read = 0;
  for (Clock::duration left = time_for_leftovers; !streams_.empty();) {
    const Clock::time_point start = Clock::now();
    const std::optional<Stream*> stream = next_event(start + left);
    left -= Clock::now() - start;
    if (!stream && left <= Clock::duration::zero()) break;
    if (stream == nullptr) take_actions();
    if (!stream || *stream == nullptr) continue;
    if (!copy_some(**stream) || (*stream)->bytes_read > room_for_leftovers) forget(**stream);
  }
  holds_ = {};
  while (!streams_.empty()) forget(streams_.begin()->second);
}

bool OutputRelay::take_actions() {
  eventfd_t count = 0;
  eventfd_read(orders_.get(), &count);
  std::unique_lock lock(mutex_);
  const std::vector<std::string> remarks = std::exchange(remarks_, {});
  const bool is_finishing = is_finishing_;
  lock.unlock();
  for (const std::string& line : remarks) say(line);
  return is_finishing;
}

void OutputRelay::forget(Stream& stream) {
  show(stream, stream.unshown.size());
  end_line(stream.destination, stream.author);
  if (hold_of(stream).stream == &stream) hold_of(stream) = {};
  // Closing is not enough to unregister it while a child that has yet to exec holds a copy.
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, stream.source.get(), nullptr);
  const std::scoped_lock lock(mutex_);
  streams_.erase(stream.source.get());
}

bool OutputRelay::copy_some(Stream& stream) {
  std::array<char, read_size> buffer;
  const ssize_t size = read(stream.source.get(), buffer.data(), buffer.size());
  if (size <= 0) return size < 0 && (errno == EAGAIN || errno == EINTR);
  const std::string_view text(buffer.data(), static_cast<std::size_t>(size));
  stream.bytes_read += text.size();
  keep_copies(stream, text);
  stream.unshown += text;

  const std::size_t end = end_of_lines(text);
  std::size_t length = end > 0 ? stream.unshown.size() - text.size() + end : 0;
  const bool goes_on = hold_of(stream).stream == &stream;
  if (end == 0 && (goes_on || stream.unshown.size() >= longest_line)) length = stream.unshown.size();
  if (!show(stream, length)) return false;
  // The rest of such a block comes with the next, however much later, and showing half a line would only tear it.
  const bool is_cut_by_buffer = text.size() % stdio_block == 0;
  if (is_cut_by_buffer) stream.show_at.reset();
  if (!is_cut_by_buffer && !stream.unshown.empty() && !stream.show_at) stream.show_at = after(time_to_finish_a_line);
  next_show_ = earlier(next_show_, stream.show_at);
  return true;
}

void OutputRelay::keep_copies(Stream& stream, std::string_view text) {
  stream.last_lines->add(stream.destination, text);
  if (stream.last_lines != last_writer_) {
    last_writer_ = stream.last_lines;
    last_writers_bytes_ = 0;
  }
  last_writers_bytes_ += text.size();
  if (stream.log != nullptr && !write_all(stream.log->get(), text)) note_loss("cannot write to --log-dir");
}

bool OutputRelay::show(Stream& stream, std::size_t length) {
  if (length == 0) return true;
  await_turn(stream);
  const std::string_view text = std::string_view(stream.unshown).substr(0, length);
  const bool was_written = write_output(stream.destination, stream.author, text);
  // Else the stream now closes, so its worker finds a broken pipe, as it would without us in between.
  if (!was_written && errno != EPIPE) note_loss("cannot write the workers' output");

  // Once for each line, or a row of dots would slow everybody else down for as long as it grows.
  Hold& hold = hold_of(stream);
  const bool ends_line = text.ends_with('\n');
  if (text.find('\n') != std::string_view::npos) stream.is_mid_line = false;
  if (ends_line) hold = {};
  if (!ends_line && !stream.is_mid_line)
    hold = {&stream, hold.stream == nullptr ? after(time_to_hold_others) : hold.until};
  if (hold.stream != &stream) hold = {};
  stream.is_mid_line = !ends_line;

  stream.unshown.erase(0, length);
  stream.show_at.reset();
  if (stream.unshown.capacity() > 4 * read_size) stream.unshown.shrink_to_fit();
  return was_written;
}

void OutputRelay::await_turn(const Stream& stream) {
  const Hold& hold = hold_of(stream);
  for (bool has_time = true; has_time && hold.stream != nullptr && hold.stream != &stream;) {
    Stream& holder = *hold.stream;
    has_time = !has_passed(hold.until);
    pollfd source{holder.source.get(), POLLIN, 0};
    if (poll(&source, 1, milliseconds_until(hold.until)) > 0 && !copy_some(holder)) forget(holder);
  }
}

void OutputRelay::show_overdue_lines() {
  const auto find = [this](int descriptor) {
    const std::scoped_lock lock(mutex_);
    const auto next = streams_.upper_bound(descriptor);
    return next == streams_.end() ? nullptr : &next->second;
  };
  next_show_.reset();
  for (int descriptor = -1; Stream* const stream = find(descriptor);) {
    descriptor = stream->source.get();
    bool is_open = true;
    if (has_passed(stream->show_at)) {
      // The end of the line may have come while we were busy with others.
      await_turn(*stream);
      is_open = copy_some(*stream) && (!has_passed(stream->show_at) || show(*stream, stream->unshown.size()));
    }
    next_show_ = earlier(next_show_, stream->show_at);
    if (!is_open) forget(*stream);
  }
}

void OutputRelay::note_loss(const std::string& what) {
  const int error = errno;
  if (!std::exchange(lost_output_, true)) say(what + ": " + std::generic_category().message(error));
}

}  // namespace rallypoint::cli
