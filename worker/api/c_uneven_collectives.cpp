// The collectives in which each rank's part has a size of its own.
#include "worker/api/c_request.hpp"

using namespace rallypoint;
using namespace rallypoint::detail;
using namespace rallypoint::detail::c;

namespace {

/// Where a call that finds the size of its result puts it. By default it gets none.
class Destination {
 public:
  Destination() = default;

  /// Memory from malloc, which becomes the caller's if the call succeeds.
  Destination(std::string_view function, void** result, std::size_t* sizes, const rp_call* call)
      : result_(&output(result, "the result")), sizes_(required(sizes, "the place for the sizes")) {
    if (read_call(call).cuda != 0) {
      reject_argument(fmt::format("{0} returns host memory; for a device, use {0}_into", function));
    }
    memory_ = std::make_shared<Allocation>(nullptr, rp_free);
    allocator_ = [memory = memory_](std::size_t total) {
      memory->reset(allocate(total));
      return memory->get();
    };
  }

  /// Memory that the caller's function gives.
  Destination(void* (*allocate)(void*, std::size_t), void* context, std::size_t* sizes)
      : sizes_(required(sizes, "the place for the sizes")) {
    required(allocate, "allocate");
    allocator_ = [allocate, context](std::size_t total) { return allocate(context, total); };
  }

  [[nodiscard]] const Allocator& allocator() const { return allocator_; }

  void operator()(const std::vector<std::size_t>& sizes) const {
    if (sizes_ != nullptr) std::ranges::copy(sizes, sizes_);
    if (result_ != nullptr) *result_ = *memory_ ? memory_->release() : allocate(0);
  }

 private:
  void** result_ = nullptr;
  std::size_t* sizes_ = nullptr;
  std::shared_ptr<Allocation> memory_;
  Allocator allocator_;
};

bool is_at(const rp_comm* comm, int root) { return communicator_in(comm).rank() == root; }

std::vector<std::size_t> roots_sizes(const rp_comm* comm, const std::size_t* sizes, int root) {
  return is_at(comm, root) ? sizes_at(comm, sizes, "sizes") : std::vector<std::size_t>();
}

void allgather_to(const Destination& to, rp_comm* comm, const void* mine, std::size_t size, const rp_call* call) {
  const auto start = [&](auto& calls, const CallOptions& options) {
    return calls.allgatherv(mine, size, to.allocator(), options);
  };
  perform(comm, call, start, to);
}

void gather_to(const Destination& to, rp_comm* comm, const void* mine, std::size_t size, int root,
               const rp_call* call) {
  const auto start = [&](auto& calls, const CallOptions& options) {
    return calls.gatherv(mine, size, to.allocator(), root, options);
  };
  perform(comm, call, start, to);
}

void scatter_to(const Destination& to, rp_comm* comm, const void* all, const std::size_t* sizes, int root,
                const rp_call* call) {
  const auto start = [&](auto& calls, const CallOptions& options) {
    return calls.scatterv(all, roots_sizes(comm, sizes, root), to.allocator(), root, options);
  };
  perform(comm, call, start, to);
}

void alltoall_to(const Destination& to, rp_comm* comm, const void* input, const std::size_t* sizes,
                 const rp_call* call) {
  const auto start = [&](auto& calls, const CallOptions& options) {
    return calls.alltoallv(input, sizes_at(comm, sizes, "sizes"), to.allocator(), options);
  };
  perform(comm, call, start, to);
}

}  // namespace

int rp_allgatherv(rp_comm* comm, const void* mine, size_t size, void** all, size_t* sizes, const rp_call* call) {
  return guarded([&] { allgather_to({"rp_allgatherv", all, sizes, call}, comm, mine, size, call); });
}

int rp_allgatherv_into(rp_comm* comm, const void* mine, size_t size, rp_allocate allocate, void* context, size_t* sizes,
                       const rp_call* call) {
  return guarded([&] { allgather_to({allocate, context, sizes}, comm, mine, size, call); });
}

int rp_gatherv(rp_comm* comm, const void* mine, size_t size, void** all, size_t* sizes, int root, const rp_call* call) {
  return guarded([&] {
    if (all != nullptr) *all = nullptr;
    const Destination to = is_at(comm, root) ? Destination("rp_gatherv", all, sizes, call) : Destination();
    gather_to(to, comm, mine, size, root, call);
  });
}

int rp_gatherv_into(rp_comm* comm, const void* mine, size_t size, rp_allocate allocate, void* context, size_t* sizes,
                    int root, const rp_call* call) {
  return guarded([&] {
    const Destination to = is_at(comm, root) ? Destination(allocate, context, sizes) : Destination();
    gather_to(to, comm, mine, size, root, call);
  });
}

int rp_scatterv(rp_comm* comm, const void* all, const size_t* sizes, void** output, size_t* size, int root,
                const rp_call* call) {
  return guarded([&] { scatter_to({"rp_scatterv", output, size, call}, comm, all, sizes, root, call); });
}

int rp_scatterv_into(rp_comm* comm, const void* all, const size_t* sizes, rp_allocate allocate, void* context,
                     size_t* size, int root, const rp_call* call) {
  return guarded([&] { scatter_to({allocate, context, size}, comm, all, sizes, root, call); });
}

int rp_scatterv_known(rp_comm* comm, const void* all, const size_t* sizes, void* output, size_t size, int root,
                      const rp_call* call) {
  return guarded([&] {
    perform(comm, call, [&](auto& calls, const CallOptions& options) {
      return calls.scatterv(all, roots_sizes(comm, sizes, root), output, size, root, options);
    });
  });
}

int rp_alltoallv(rp_comm* comm, const void* input, const size_t* sizes, void** output, size_t* output_sizes,
                 const rp_call* call) {
  return guarded([&] { alltoall_to({"rp_alltoallv", output, output_sizes, call}, comm, input, sizes, call); });
}

int rp_alltoallv_into(rp_comm* comm, const void* input, const size_t* sizes, rp_allocate allocate, void* context,
                      size_t* output_sizes, const rp_call* call) {
  return guarded([&] { alltoall_to({allocate, context, output_sizes}, comm, input, sizes, call); });
}

int rp_alltoallv_known(rp_comm* comm, const void* input, const size_t* sizes, void* output, const size_t* output_sizes,
                       const rp_call* call) {
  return guarded([&] {
    const std::vector<std::size_t> sent = sizes_at(comm, sizes, "sizes");
    const std::vector<std::size_t> expected = sizes_at(comm, output_sizes, "output_sizes");
    perform(comm, call, [&](auto& calls, const CallOptions& options) {
      return calls.alltoallv(input, sent, output, expected, options);
    });
  });
}
