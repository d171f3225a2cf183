#include "tests/model/open_call.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "tests/model/elements.hpp"
#include "tests/model/model.hpp"

namespace rallypoint::model {
namespace {

constexpr std::size_t fence_size = 16;
constexpr std::byte untouched{0xee};

bool are_equal(const Bytes& one, const Bytes& other) {
  return one.size() == other.size() && (one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0);
}

}  // namespace

OpenCall::OpenCall(const Call& call, int rank, int ranks) : call_(call), input_(call.input), from_(input_.data()) {
  if (call.room) make_room(*call.room);
  place_buffers(rank, ranks);
  const bool may_find_sizes = call.kind == Kind::allgatherv || call.kind == Kind::gatherv ||
                              call.kind == Kind::scatterv || call.kind == Kind::alltoallv;
  gives_sizes_ = may_find_sizes && !call.room;
}

std::byte* OpenCall::make_room(std::size_t size) {
  output_size_ = size;
  room_.resize(size + fence_size);
  std::memset(room_.data(), static_cast<int>(untouched), room_.size());
  return to_ = room_.data();
}

void OpenCall::place_buffers(int rank, int ranks) {
  const bool gathers = call_.kind == Kind::allgather || call_.kind == Kind::gather;
  block_size_ = gathers ? input_.size() : call_.kind == Kind::alltoall ? input_.size() / ranks : output_size_;
  if (!call_.in_place) return;
  if (call_.kind == Kind::reduce_scatter || call_.kind == Kind::scatter) {
    to_ = from_ + (call_.blocks.empty() ? rank * block_size_ : std::reduce(call_.blocks.data(), &call_.blocks[rank]));
    return;
  }
  from_ = to_ + (gathers ? rank * block_size_ : 0);
  std::ranges::copy(input_, from_);
}

template <class Make>
void OpenCall::keep(const Make& make) {
  using Gift = decltype(make());
  if constexpr (std::is_same_v<Gift, Request>) {
    request_ = make();
  } else if constexpr (std::is_same_v<Gift, Sizes>) {
    result_.sizes = make();
  } else if constexpr (std::is_same_v<Gift, int>) {
    result_.rank = make();
  } else if constexpr (std::is_same_v<Gift, Received>) {
    Received received = make();
    result_.output = std::move(received.data);
    result_.rank = received.source;
  } else {
    make();
  }
}

template <Mode mode>
void OpenCall::make(Calls<mode>& calls) {
  // These are all gone by the time that a request runs, so it must have copied them.
  const std::string label = call_.label;
  const std::string type_name(call_.states_type ? to_string(call_.type) : "");
  const std::size_t width = width_of(call_.type);
  const CallOptions options{.label = label, .layout = {.type = type_name, .row_size = call_.states_type ? width : 0}};
  const Allocator allocate = [this](std::size_t total) -> void* { return make_room(total); };
  const Sizes blocks = call_.blocks;
  Sizes counts;
  std::vector<Buffer> list;
  for (std::size_t at = 0; const std::size_t block : blocks) {
    counts.push_back(block / width);
    list.push_back({.data = from_ + at, .count = block / width, .type = call_.type});
    at += block;
  }

  const void* const from = from_;
  void* const to = to_;
  const std::size_t size = input_.size();
  const DataType type = call_.type;
  const Op op = call_.op;
  const int root = call_.peer;
  switch (call_.kind) {
    case Kind::allreduce:
      return keep([&] { return calls.allreduce(to, size / width, type, op, options); });
    case Kind::allreduce_list:
      return keep([&] { return calls.allreduce(list, op, {.label = label}); });
    case Kind::reduce:
      return keep([&] { return calls.reduce(to, size / width, type, op, root, options); });
    case Kind::reduce_scatter:
      if (!counts.empty()) return keep([&] { return calls.reduce_scatter(from, to, counts, type, op, options); });
      return keep([&] { return calls.reduce_scatter(from, to, block_size_ / width, type, op, options); });
    case Kind::broadcast:
      return keep([&] { return calls.broadcast(to, size, root, options); });
    case Kind::broadcast_list:
      return keep([&] { return calls.broadcast_list(list, root, {.label = label}); });
    case Kind::allgather:
      return keep([&] { return calls.allgather(from, size, to, options); });
    case Kind::allgatherv:
      return keep([&] { return calls.allgatherv(from, size, allocate, options); });
    case Kind::gather:
      return keep([&] { return calls.gather(from, size, output_size_ == 0 ? nullptr : to, root, options); });
    case Kind::gatherv:
      return keep([&] { return calls.gatherv(from, size, allocate, root, options); });
    case Kind::scatter:
      return keep([&] { return calls.scatter(from, to, block_size_, root, options); });
    case Kind::scatterv:
      if (call_.room) return keep([&] { return calls.scatterv(from, blocks, to, *call_.room, root, options); });
      return keep([&] { return calls.scatterv(from, blocks, allocate, root, options); });
    case Kind::alltoall:
      return keep([&] { return calls.alltoall(from, to, block_size_, options); });
    case Kind::alltoallv:
      if (call_.room) return keep([&] { return calls.alltoallv(from, blocks, to, Sizes(call_.incoming), options); });
      return keep([&] { return calls.alltoallv(from, blocks, allocate, options); });
    case Kind::barrier:
      return keep([&] { return calls.barrier({.label = label}); });
    default:
      return make_message(calls, options);
  }
}

template <Mode mode>
void OpenCall::make_message(Calls<mode>& calls, const CallOptions& options) {
  const void* const from = from_;
  void* const to = to_;
  const int source = call_.source == none ? any_source : call_.source;
  if (call_.kind == Kind::send) {
    keep([&] { return calls.send(from, input_.size(), call_.peer, call_.tag, options); });
  } else if (call_.kind == Kind::sendrecv) {
    keep([&] {
      return calls.sendrecv(from, input_.size(), call_.peer, to, output_size_, source, call_.tag, options,
                            options.layout);
    });
  } else if (call_.room) {
    keep([&] { return calls.recv(to, output_size_, source, call_.tag, options); });
  } else {
    keep([&] { return calls.recv_bytes(source, call_.tag, options); });
  }
}

void OpenCall::block(Communicator& comm) {
  if (call_.kind != Kind::allreducev) return make<Mode::blocking>(comm);
  result_.output = input_;
  comm.allreducev(result_.output, add_bytes, {.label = call_.label});
}

void OpenCall::start(const Communicator& comm) {
  Calls<Mode::async> calls = comm.async();
  make(calls);
}

Result OpenCall::finish() {
  if (to_ != nullptr) result_.output.assign(to_, to_ + output_size_);
  if (request_ && gives_sizes_) result_.sizes = request_->sizes();
  if (request_ && call_.receives()) result_.rank = request_->source();
  if (request_ && call_.receives() && !call_.room) result_.output = request_->bytes();

  const bool may_change_input = call_.in_place && call_.kind == Kind::reduce_scatter;
  const auto is_touched = [](std::byte byte) { return byte != untouched; };
  result_.did_damage = (!may_change_input && !are_equal(input_, call_.input)) ||
                       (!room_.empty() && std::any_of(room_.end() - fence_size, room_.end(), is_touched));
  // Without a sanitizer, a late read at least sends something wrong.
  for (Bytes* buffer : {&input_, &room_}) {
    if (!buffer->empty()) explicit_bzero(buffer->data(), buffer->size());
    *buffer = Bytes();
  }
  result_.has_ended = true;
  return std::move(result_);
}

}  // namespace rallypoint::model
