#pragma once

#include <fmt/format.h>
#include <rallypoint/calls.hpp>

#include <array>
#include <memory>
#include <utility>

#include "worker/api/data_layout.hpp"
#include "worker/api/group_handle.hpp"
#include "worker/group/type_names.hpp"

/// The messages of `Calls`. calls.cpp instantiates them.
namespace rallypoint {
namespace detail {

/// One end of a message, as the caller gave it.
struct MessageEnd {
  CallKind kind;
  std::span<const std::byte> bytes;
  /// A rank of the group.
  int peer;
  int tag;
  const Layout& layout;
  bool takes_any_size = false;
};

inline void describe_transfer(Transfer& transfer, const Group& group, const MessageEnd& end,
                              const CallOptions& options) {
  const bool is_send = end.kind == CallKind::send;
  const bool is_from_any = !is_send && end.peer == any_source;
  if (!is_from_any) expect_rank(end.peer, group.size(), is_send ? "to" : "source");
  if (end.tag < 0) reject_argument(fmt::format("tag is {}; expected 0 or more", end.tag));
  Call& call = transfer.call;
  call.group = group.identity().id;
  call.kind = end.kind;
  call.count = end.takes_any_size ? any_size : end.bytes.size();
  call.root = is_from_any && group.size() > 1 ? any_rank : group.world_rank(std::max(end.peer, 0));
  call.tag = end.tag;
  state_layout(call, end.layout);
  transfer.timeout = apply_options(call, options, group.worker().config);
  transfer.is_from_callback = is_library_thread;
  transfer.buffer = {const_cast<std::byte*>(end.bytes.data()), end.bytes.size()};
}

/// See `Mailbox::try_at_once`. Whatever is wrong with the call is left for the long way to find.
inline bool try_at_once(GroupHandle* handle, const MessageEnd& end, const CallOptions& options) {
  const Group& group = group_in(handle);
  const bool is_plain = options.label.empty() && !options.timeout && !options.cuda && end.layout.shape.empty();
  if (!is_plain || end.bytes.size() > most_eager_bytes || end.peer < 0 || end.peer >= group.size() || end.tag < 0)
    return false;
  const std::uint64_t type = end.layout.type.empty() ? 0 : hash_name(end.layout.type);
  if (type != 0 && !number_type_hashed_as(type)) return false;
  group.expect_open();
  group.worker().backend().raise_if_failed();
  const Envelope envelope{.tag = end.tag, .group = group.identity().id, .size = end.bytes.size(), .type = type};
  return group.worker().mailbox.try_at_once(end.kind == CallKind::send, group.world_rank(end.peer), envelope,
                                            {const_cast<std::byte*>(end.bytes.data()), end.bytes.size()});
}

/// The transfers of one call. If there is a receive, it is the first, and so is posted before the send goes out.
template <std::size_t count>
class MessageCall {
 public:
  MessageCall(const Group& group, const std::array<MessageEnd, count>& ends, const CallOptions& options)
      : group_(group) {
    for (std::size_t index = 0; index < count; ++index) {
      describe_transfer(transfers_[index], group, ends[index], options);
      pointers_[index] = &transfers_[index];
    }
  }
  MessageCall(const MessageCall&) = delete;
  MessageCall& operator=(const MessageCall&) = delete;

  [[nodiscard]] Mailbox::Transfers transfers() const { return pointers_; }

  // Once they have ended.
  [[nodiscard]] const Failure* failure() const {
    return transfers_.front().failure != nullptr ? transfers_.front().failure : transfers_.back().failure;
  }
  [[nodiscard]] int source() const { return group_.identity().members.index_of(transfers_.front().peer()).value_or(0); }
  Bytes take_bytes() { return std::move(transfers_.front().owned); }

 private:
  const Group& group_;
  std::array<Transfer, count> transfers_;
  std::array<Transfer*, count> pointers_{};
};

template <std::size_t count>
class MessageRequest final : public RequestState, Transfer::Listener {
 public:
  MessageRequest(const GroupHandle& handle, const std::array<MessageEnd, count>& ends, const CallOptions& options)
      : RequestState(handle.worker), group_(handle.group), call_(*group_, ends, options) {}

  static void start(const std::shared_ptr<MessageRequest>& request) {
    for (Transfer* transfer : request->call_.transfers()) transfer->listener = request.get();
    Transfer& first = *request->call_.transfers().front();
    first.is_optional = count == 1 && !first.is_send() && request->worker().config.optional_receives;
    request->while_open_ = request;
    try {
      request->worker().start_messages(request->call_.transfers(), false);
    } catch (...) {
      request->while_open_.reset();
      throw;
    }
  }

 private:
  void on_end(Transfer& /*transfer*/) noexcept override {
    if (--unfinished_ != 0) return;
    const std::shared_ptr<MessageRequest> self = std::move(while_open_);
    if (const Failure* failure = call_.failure()) return end(std::make_exception_ptr(to_error(*failure)));
    source = call_.source();
    bytes = call_.take_bytes();
    end(nullptr);
  }

  void help() override { worker().mailbox.wait(call_.transfers()); }
  void hurry() override { worker().mailbox.hurry(call_.transfers()); }
  void note_sequel() override {
    for (Transfer* transfer : call_.transfers()) transfer->has_sequel = true;
  }
  void advance() override { worker().mailbox.poll(); }
  void count_waiting_threads(int change) override {
    for (Transfer* transfer : call_.transfers()) transfer->waiting_threads += change;
  }

  std::shared_ptr<Group> group_;
  MessageCall<count> call_;
  std::size_t unfinished_ = count;
  std::shared_ptr<MessageRequest> while_open_;
};

/// `result_of(call)` makes what the blocking call gives.
template <Mode mode, std::size_t count>
auto post(GroupHandle* handle, const std::array<MessageEnd, count>& ends, const CallOptions& options,
          const auto& result_of) {
  const Group& group = group_in(handle);
  Worker& worker = group.worker();
  group.expect_open();
  worker.backend().expect_offered(ends.front().kind);
  if (options.cuda) expect_on_host(options, ends.front().kind);
  if constexpr (mode == Mode::blocking) {
    MessageCall<count> call(group, ends, options);
    if (!worker.start_messages(call.transfers(), true)) {
      worker.await([&] { return worker.mailbox.wait(call.transfers()); });
    }
    if (const Failure* failure = call.failure()) raise(*failure);
    return result_of(call);
  } else {
    auto request = std::make_shared<MessageRequest<count>>(*handle, ends, options);
    MessageRequest<count>::start(request);
    return rallypoint::Request(std::move(request));
  }
}

}  // namespace detail

template <Mode mode>
auto Calls<mode>::send(const void* data, std::size_t size, int to, int tag, const CallOptions& options) -> Gives<> {
  using namespace detail;
  const MessageEnd end{CallKind::send, readable(data, size, "the message"), to, tag, options.layout};
  if constexpr (mode == Mode::blocking) {
    if (try_at_once(handle_, end, options)) return;
  }
  return post<mode>(handle_, std::array{end}, options, [](auto& /*call*/) {});
}

template <Mode mode>
auto Calls<mode>::recv(void* buffer, std::size_t size, int source, int tag, const CallOptions& options) -> Gives<int> {
  using namespace detail;
  const MessageEnd end{CallKind::recv, writable(buffer, size, "the buffer"), source, tag, options.layout};
  if constexpr (mode == Mode::blocking) {
    if (try_at_once(handle_, end, options)) return source;
  }
  return post<mode>(handle_, std::array{end}, options, [](auto& call) { return call.source(); });
}

template <Mode mode>
auto Calls<mode>::recv_bytes(int source, int tag, const CallOptions& options) -> Gives<Received> {
  using namespace detail;
  const MessageEnd end{CallKind::recv, {}, source, tag, options.layout, true};
  return post<mode>(handle_, std::array{end}, options,
                    [](auto& call) { return Received{call.take_bytes(), call.source()}; });
}

template <Mode mode>
auto Calls<mode>::sendrecv(const void* data, std::size_t size, int to, void* buffer, std::size_t buffer_size,
                           int source, int tag, const CallOptions& options, const Layout& buffer_layout) -> Gives<int> {
  using namespace detail;
  const MessageEnd receive{CallKind::recv, writable(buffer, buffer_size, "the buffer"), source, tag, buffer_layout};
  const MessageEnd send{CallKind::send, readable(data, size, "the message"), to, tag, options.layout};
  expect_separate(send.bytes, receive.bytes);
  return post<mode>(handle_, std::array{receive, send}, options, [](auto& call) { return call.source(); });
}

}  // namespace rallypoint
