#include "worker/messages/frame_writer.hpp"

#include <algorithm>
#include <cstring>

#include "common/base/limits.hpp"
#include "worker/algorithms/team.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::size_t part_bytes = mebibyte;
/// A longer body starts on a cache line of the stream. Within one it would misalign the kernel's copies.
constexpr std::size_t longest_unaligned_body = 4 * kibibyte;

}  // namespace

std::size_t FrameWriter::write_from(std::span<const std::byte>& head, std::span<const std::byte>& body) {
  const std::size_t written = pipe_->write(head, body);
  total_ += written;
  const std::size_t of_head = std::min(written, head.size());
  head = head.subspan(of_head);
  body = body.subspan(written - of_head);
  return written;
}

void FrameWriter::write(Envelope envelope, std::span<const std::byte> body, std::string_view label,
                        std::string_view layout) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): clearing it would show in the time of a short message.
  std::array<std::byte, sizeof envelope + 2 * limits::label_bytes + aligned_head_bytes> room;
  envelope.label_size = static_cast<std::uint16_t>(label.size());
  envelope.layout_size = static_cast<std::uint16_t>(layout.size());
  const std::size_t unpadded = sizeof envelope + label.size() + layout.size();
  if (body.size() > longest_unaligned_body) envelope.padding = -unpadded % aligned_head_bytes;
  std::memcpy(room.data(), &envelope, sizeof envelope);
  std::byte* end = room.data() + sizeof envelope;
  for (const std::string_view text : {label, layout}) end = std::ranges::copy(std::as_bytes(std::span(text)), end).out;
  std::span<const std::byte> head(room.data(), std::fill_n(end, envelope.padding, std::byte{}));

  if (pipe_ != nullptr && backlog_.empty() && !is_in_part()) {
    while (write_from(head, body) != 0) {
      if (head.empty() && body.empty()) return;
    }
  }
  backlog_.insert(backlog_.end(), head.begin(), head.end());
  backlog_.insert(backlog_.end(), body.begin(), body.end());
}

std::size_t FrameWriter::write_backlog() {
  const std::size_t written = pipe_->write({}, std::span(backlog_).subspan(backlog_written_));
  total_ += written;
  backlog_written_ += written;
  if (2 * backlog_written_ >= backlog_.size()) {
    backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<std::ptrdiff_t>(backlog_written_));
    backlog_written_ = 0;
  }
  return written;
}

void FrameWriter::begin_part(Transfer& send) {
  part_body_ = clip(send.buffer, send.bytes_moved, part_bytes);
  send.bytes_moved += part_body_.size();
  const Envelope envelope{.kind = Envelope::Kind::part,
                          .padding = aligned_head_bytes - sizeof(Envelope),
                          .number = send.offer,
                          .size = part_body_.size()};
  std::memcpy(part_envelope_.data(), &envelope, sizeof envelope);
  part_head_ = part_envelope_;
}

std::size_t FrameWriter::write_some(Transfer*& completed) {
  if (pipe_ == nullptr || is_empty()) return 0;
  if (!is_in_part() && !backlog_.empty()) return write_backlog();
  Transfer& send = *long_sends_.front();
  if (!is_in_part()) begin_part(send);
  const std::size_t written = write_from(part_head_, part_body_);
  if (!is_in_part() && send.bytes_moved == send.buffer.size()) {
    completed = &send;
    long_sends_.pop_front();
  }
  return written;
}

}  // namespace rallypoint::detail
