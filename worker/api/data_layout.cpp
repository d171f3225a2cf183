#include "worker/api/data_layout.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/data_type.hpp"
#include "common/base/hash.hpp"
#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "worker/group/type_names.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::size_t shown_layout_bytes = limits::label_bytes;

/// Punctuation and axes of length 1 do not count. Never 0.
std::uint64_t hash_axes(std::string_view shape) {
  const auto is_punctuation = [](char each) { return each == '(' || each == ')' || each == ',' || each == ' '; };
  std::uint64_t hash = 1;
  while (!shape.empty()) {
    const std::string_view axis(shape.begin(), std::ranges::find_if(shape, is_punctuation));
    if (!axis.empty() && axis != "1") hash = mix(hash, hash_name(axis));
    shape.remove_prefix(std::min(shape.size(), axis.size() + 1));
  }
  return std::max<std::uint64_t>(hash, 1);
}

/// `float32 (2, 3)`, or as much of it as can be shown.
void append_layout(std::string& text, std::string_view type, std::string_view shape) {
  // A long record type must leave room for the shape.
  constexpr std::size_t type_bytes = shown_layout_bytes * 3 / 4;
  if (type.size() <= type_bytes) {
    text += type;
  } else {
    text += shortened(type, type_bytes);
  }
  if (shape.empty()) return;
  text += type.empty() ? "shape " : " ";
  text += shape.substr(0, shown_layout_bytes);
}

void cut_for_showing(std::string& text) {
  if (text.size() > shown_layout_bytes) text = shortened(text, shown_layout_bytes);
}

std::string_view type_of(const Buffer& buffer) {
  return buffer.layout.type.empty() ? to_string(buffer.type) : buffer.layout.type;
}

std::size_t row_size_of(const Layout& layout) {
  if (layout.row_size != 0 || layout.type.empty()) return layout.row_size;
  const std::optional<DataType> number = number_type_hashed_as(hash_name(layout.type));
  return number ? size_of(*number) : 0;
}

}  // namespace

void state_layout(Call& call, Layout layout) {
  // A large Python integer sends an alarm as one int64 or float64, which a rank with no type would take for data.
  const bool may_meet_alarm = call.count == 1 && (call.type == DataType::int64 || call.type == DataType::float64);
  if (layout.type.empty() && call.kind == CallKind::allreduce && may_meet_alarm) layout.type = to_string(call.type);
  if (layout.type == "*") layout.type = {};
  if (layout.type.empty() && layout.shape.empty()) return;
  if (!layout.type.empty()) call.claims.type = hash_name(layout.type);
  if (!layout.shape.empty()) call.claims.shape = hash_axes(layout.shape);
  // The commonest call is the shortest, and copying its text would show in its time.
  if (layout.shape.empty() && call.kind == CallKind::allreduce && layout.type == to_string(call.type)) return;
  // A message need not carry a name that its receiver can tell from the hash.
  if (layout.shape.empty() && call.kind >= CallKind::send && number_type_hashed_as(call.claims.type)) return;
  append_layout(call.layout, layout.type, layout.shape);
  cut_for_showing(call.layout);
}

ListLayout::ListLayout(std::span<const Buffer> buffers, const Layout& whole) {
  const auto any_states = [&](std::string_view Layout::* part) {
    return !(whole.*part).empty() ||
           std::ranges::any_of(buffers, [&](const Buffer& buffer) { return !(buffer.layout.*part).empty(); });
  };
  if (any_states(&Layout::type)) type_ = hash_name(whole.type);
  if (any_states(&Layout::shape)) shape_ = hash_axes(whole.shape);

  append_layout(text_, whole.type, whole.shape);
  text_ += text_.empty() ? "[" : " [";
  for (const Buffer& buffer : buffers) {
    if (type_ != 0) type_ = std::max<std::uint64_t>(mix(type_, hash_name(type_of(buffer))), 1);
    if (shape_ == 0 && text_.size() > shown_layout_bytes) continue;
    const fmt::format_int count(buffer.count);
    const bool is_flat = buffer.layout.shape.empty();
    const std::string_view shape = is_flat ? std::string_view(count.data(), count.size()) : buffer.layout.shape;
    if (shape_ != 0) shape_ = std::max<std::uint64_t>(mix(shape_, hash_axes(shape)), 1);
    if (text_.size() > shown_layout_bytes) continue;
    if (&buffer != buffers.data()) text_ += ", ";
    if (is_flat) text_.append(shape).append(" ");
    append_layout(text_, type_of(buffer), buffer.layout.shape);
  }
  text_ += ']';
  cut_for_showing(text_);
}

void ListLayout::state_in(Call& call) const {
  call.claims.type = type_;
  call.claims.shape = shape_;
  call.layout = text_;
}

std::optional<Failure> find_partial_row(CallKind kind, std::span<const std::size_t> sizes, const Layout& layout,
                                        const Group& group) {
  const std::size_t row_size = row_size_of(layout);
  if (row_size <= 1) return {};
  const auto odd = std::ranges::find_if(sizes, [&](std::size_t size) { return size % row_size != 0; });
  if (odd == sizes.end()) return {};
  const int own_rank = group.world_rank(group.rank());
  return blame(ErrorCode::mismatch, {group.world_rank(static_cast<int>(odd - sizes.begin()))},
               fmt::format("gave {} {} bytes, where rank {} expects elements or rows of {} bytes; every rank "
                           "must give the same type, and the same shape after the first axis",
                           to_string(kind), *odd, own_rank, row_size),
               own_rank);
}

}  // namespace rallypoint::detail
