#include "guarded_call.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <stdexcept>
#include <type_traits>

namespace puppet {

GuardedCall::Pages::Pages(std::size_t count) {
  void* const memory = mmap(nullptr, (4 * count) + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  values = {static_cast<std::int32_t*>(memory), count};
}

void GuardedCall::Pages::forbid() noexcept {
  mprotect(values.data(), values.size_bytes() + 1, PROT_NONE);
  madvise(values.data(), values.size_bytes() + 1, MADV_DONTNEED);
}

// The first half of the pages is the input, in which every element is the rank plus one. The second is the output.
GuardedCall::GuardedCall(rallypoint::Communicator& comm, const Call& call, const Route& route, bool as_request)
    : kind_(call.kind),
      ranks_(comm.world_size()),
      count_(call.count),
      pages_(2 * count_ * (kind_ == "alltoall" ? ranks_ : 1)) {
  std::fill_n(pages_.values.data(), pages_.values.size() / 2, comm.rank() + 1);
  if (as_request) {
    make(comm.async(), call, route);
  } else {
    make<rallypoint::Mode::blocking>(comm, call, route);
  }
}

template <rallypoint::Mode mode>
void GuardedCall::make(rallypoint::Calls<mode> calls, const Call& call, const Route& route) {
  const auto keep = [this](const auto& make_call) {
    if constexpr (mode == rallypoint::Mode::async) {
      request_ = make_call();
    } else if constexpr (std::is_void_v<decltype(make_call())>) {
      make_call();
    } else {
      source_ = make_call();
    }
  };
  void* const input = pages_.values.data();
  void* const output = pages_.values.data() + (pages_.values.size() / 2);
  const std::size_t size = 4 * count_;
  rallypoint::CallOptions options = call.options;
  options.layout.type = to_string(call.type);
  if (kind_ == "send") return keep([&] { return calls.send(input, size, route.to, route.tag, options); });
  if (kind_ == "recv") return keep([&] { return calls.recv(output, size, route.source, route.tag, options); });
  if (kind_ == "sendrecv") {
    return keep([&] { return calls.sendrecv(input, size, route.to, output, size, route.source, route.tag, options); });
  }
  if (kind_ == "allreduce") return keep([&] { return calls.allreduce(input, count_, call.type, call.op, options); });
  if (kind_ == "alltoall") return keep([&] { return calls.alltoall(input, output, size, options); });
  if (kind_ == "barrier") return keep([&] { return calls.barrier(call.options); });
  throw std::logic_error("no such command: " + kind_);
}

int GuardedCall::wait() try {
  request_.wait();
  if (!source_ && kind_.ends_with("recv")) source_ = request_.source();
  check();
  pages_.forbid();
  return source_.value_or(-1);
} catch (...) {
  pages_.forbid();
  throw;
}

void GuardedCall::check() const {
  const auto expect = [this](std::size_t block, int value) {
    const std::int32_t* const values = pages_.values.data() + (block * count_);
    for (std::size_t i = 0; i < count_; ++i) {
      if (values[i] != value) throw std::logic_error(kind_ + " returned a wrong result");
    }
  };
  if (source_) expect(1, *source_ + 1);
  if (kind_ == "allreduce") expect(0, ranks_ * (ranks_ + 1) / 2);
  for (int rank = 0; kind_ == "alltoall" && rank < ranks_; ++rank) expect(ranks_ + rank, rank + 1);
}

}  // namespace puppet
