#pragma once

#include <rallypoint/error.hpp>
#include <rallypoint/log.hpp>
#include <rallypoint/types.hpp>
#include <rallypoint/worker_settings.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace rallypoint {
inline namespace RP_RELEASE_NAMESPACE {

/// A CUDA device by its ordinal, and the `cudaStream_t` that orders the call; null is the default stream.
struct Cuda {
  int device = 0;
  void* stream = nullptr;
};

/// What a rank knows of its data. Two ranks that both state a thing, and differ, get `mismatch`. Empty is unknown.
struct Layout {
  /// The element type. Numbers go by the names of `DataType`, such as "float32". Outside lists, "*" matches any.
  std::string_view type{};
  /// The lengths of the axes, such as "(2, 3)"; those of length 1 do not count. Where ranks give different amounts, as
  /// in `allgatherv`, it holds only the axes after the first.
  std::string_view shape{};
  /// For `allgatherv`: the bytes of one element or row. Every rank's part must be a whole number of them.
  std::size_t row_size = 0;
};

struct CallOptions {
  /// Compared across ranks, and shown in errors and in the status.
  std::string_view label{};
  /// Replaces the `timeout` setting for this call.
  std::optional<Seconds> timeout{};
  /// Where the buffers live, if not on the host.
  std::optional<Cuda> cuda{};
  /// The calls on typed ranges and pointers fill in the type by themselves.
  Layout layout{};
};

/// Totals since `join`.
struct Stats {
  std::uint64_t calls = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  Seconds time_waiting{};
  std::uint64_t device_calls_enqueued = 0;
  std::uint64_t device_calls_completed = 0;
};

/// One of the arrays in an allreduce of several.
struct Buffer {
  void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::float32;
  /// If any buffer in the list has a shape, those that have none count as flat.
  Layout layout{};
};

/// Every rank's elements in rank order, and how many each rank gave.
template <class T>
struct Gathered {
  std::vector<T> data;
  std::vector<std::size_t> sizes;
};

}  // namespace RP_RELEASE_NAMESPACE

namespace detail {

/// The element type of a contiguous range; for anything else, a substitution failure.
template <class Range>
using Element = std::remove_cv_t<std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>>;
template <class T>
using IfNumber = decltype(DataTypeOf<T>::value);
template <class T>
using IfPlain = std::enable_if_t<std::is_trivially_copyable_v<T>>;
template <class T, class = void>
inline constexpr bool is_number = false;
template <class T>
inline constexpr bool is_number<T, std::void_t<IfNumber<T>>> = true;

template <class T>
CallOptions for_reducing(CallOptions options) {
  if (options.layout.type.empty()) options.layout.type = to_string(DataTypeOf<T>::value);
  return options;
}

/// One-byte elements and structs are how programs hold any data, so they say nothing of its type.
template <class T>
CallOptions for_moving(CallOptions options) {
  if (options.layout.row_size == 0) options.layout.row_size = sizeof(T);
  if constexpr (is_number<T> && sizeof(T) > 1) return for_reducing<T>(options);
  return options;
}

}  // namespace detail

inline namespace RP_RELEASE_NAMESPACE {

/// One rank's membership of a group. One thread uses it at a time; `abort` is safe from any thread.
/// A bad argument is refused before anything is sent, and leaves the group as it was. Any other error sticks.
class RP_API Communicator {
 public:
  /// Returns once the whole group has formed.
  static Communicator join(const WorkerSettings& settings = {});

  Communicator(Communicator&&) noexcept;
  Communicator& operator=(Communicator&&) noexcept;
  /// Leaves, or aborts the job while an exception unwinds.
  ~Communicator();

  int rank() const;
  int world_size() const;
  int local_rank() const;
  int local_world_size() const;
  int generation() const;
  bool is_distributed() const;
  bool is_federated() const;
  std::string processor_name() const;
  Stats stats() const;

  // Collectives on untyped memory. A `size` is in bytes, and a `count` in elements of `type`.

  void allreduce(void* data, std::size_t count, DataType type, Op op, const CallOptions& options = {});
  /// Reduces all of `buffers` in one call, or in one for each type among them. Their counts are compared too.
  void allreduce(const std::vector<Buffer>& buffers, Op op = Op::sum, const CallOptions& options = {});
  void broadcast(void* data, std::size_t size, int root, const CallOptions& options = {});
  /// `all` holds world_size × `size` bytes, and `mine` may be this rank's part of it.
  void allgather(const void* mine, std::size_t size, void* all, const CallOptions& options = {});
  /// Finds every rank's size, asks `allocate` for room for their total, and returns the sizes in rank order.
  std::vector<std::size_t> allgatherv(const void* mine, std::size_t size,
                                      const std::function<void*(std::size_t total)>& allocate,
                                      const CallOptions& options = {});
  /// The same for a rank that shapes its result by the others' data. If it states neither a type nor a shape, `layout`
  /// holds those that others stated, until `allocate` returns; and where one stated a type, its `row_size` is ignored.
  std::vector<std::size_t> allgatherv(const void* mine, std::size_t size,
                                      const std::function<void*(std::size_t total, const Layout& layout)>& allocate,
                                      const CallOptions& options = {});
  /// `input` holds world_size blocks of `count` elements; rank r receives the reduction of every block r.
  void reduce_scatter(const void* input, void* output, std::size_t count, DataType type, Op op,
                      const CallOptions& options = {});
  /// The same with `counts[r]` elements in block r.
  void reduce_scatter(const void* input, void* output, const std::vector<std::size_t>& counts, DataType type, Op op,
                      const CallOptions& options = {});
  /// Replaces `value` with the merge of all ranks' values.
  void allreducev(Bytes& value, const Merge& merge, const CallOptions& options = {});
  void barrier(const CallOptions& options = {});

  // The same on any contiguous range, or on a typed pointer and a count of its elements.

  template <class T, class = detail::IfNumber<T>>
  void allreduce(T* data, std::size_t count, Op op = Op::sum, const CallOptions& options = {}) {
    allreduce(data, count, DataTypeOf<T>::value, op, detail::for_reducing<T>(options));
  }
  template <class Range, class = detail::IfNumber<detail::Element<Range>>>
  void allreduce(Range&& values, Op op = Op::sum, const CallOptions& options = {}) {
    allreduce(std::data(values), std::size(values), op, options);
  }

  template <class T, class = detail::IfPlain<T>>
  void broadcast(T* data, std::size_t count, int root, const CallOptions& options = {}) {
    broadcast(static_cast<void*>(data), size_in_bytes(count, sizeof(T)), root, detail::for_moving<T>(options));
  }
  template <class Range, class = detail::IfPlain<detail::Element<Range>>>
  void broadcast(Range&& values, int root, const CallOptions& options = {}) {
    broadcast(std::data(values), std::size(values), root, options);
  }

  template <class T, class = detail::IfPlain<T>>
  void allgather(const T* mine, std::size_t count, T* all, const CallOptions& options = {}) {
    allgather(static_cast<const void*>(mine), size_in_bytes(count, sizeof(T)), static_cast<void*>(all),
              detail::for_moving<T>(options));
  }
  /// Returns every rank's elements in rank order, on the host.
  template <class Range, class T = detail::Element<const Range>, class = detail::IfPlain<T>>
  std::vector<T> allgather(const Range& mine, const CallOptions& options = {}) {
    expect_host(options);
    std::vector<T> all(std::size(mine) * static_cast<std::size_t>(world_size()));
    allgather(std::data(mine), std::size(mine), all.data(), options);
    return all;
  }

  template <class T, class = detail::IfPlain<T>>
  Gathered<T> allgatherv(const T* mine, std::size_t count, const CallOptions& options = {}) {
    expect_host(options);
    Gathered<T> all;
    const auto allocate = [&all](std::size_t total) -> void* {
      all.data.resize(total / sizeof(T));
      return all.data.data();
    };
    const CallOptions typed = detail::for_moving<T>(options);
    expect_whole_elements(typed.layout.row_size, sizeof(T));
    all.sizes = allgatherv(static_cast<const void*>(mine), size_in_bytes(count, sizeof(T)), allocate, typed);
    for (std::size_t& size : all.sizes) size /= sizeof(T);
    return all;
  }
  template <class Range, class T = detail::Element<const Range>, class = detail::IfPlain<T>>
  Gathered<T> allgatherv(const Range& mine, const CallOptions& options = {}) {
    return allgatherv(std::data(mine), std::size(mine), options);
  }

  /// `input` holds world_size blocks of the size of `output`.
  template <class Input, class Output, class T = detail::Element<Output>, class = detail::IfNumber<T>>
  void reduce_scatter(const Input& input, Output&& output, Op op = Op::sum, const CallOptions& options = {}) {
    const T* const elements = std::data(input);
    expect_blocks(std::size(input), std::size(output), nullptr);
    reduce_scatter(elements, std::data(output), std::size(output), DataTypeOf<T>::value, op,
                   detail::for_reducing<T>(options));
  }
  template <class Input, class Output, class T = detail::Element<Output>, class = detail::IfNumber<T>>
  void reduce_scatter(const Input& input, Output&& output, const std::vector<std::size_t>& counts, Op op = Op::sum,
                      const CallOptions& options = {}) {
    const T* const elements = std::data(input);
    expect_blocks(std::size(input), std::size(output), &counts);
    reduce_scatter(elements, std::data(output), counts, DataTypeOf<T>::value, op, detail::for_reducing<T>(options));
  }

  /// Checks that all ranks enqueued the same device calls, and waits for them. Only then is their output valid.
  void synchronize(const CallOptions& options = {});
  /// The live `ncclComm_t` for `device`. A collective call; the handle stays Rallypoint's.
  void* nccl_communicator(int device, const CallOptions& options = {});
  /// A fresh `ncclUniqueId`, the same on all ranks. A collective call.
  Bytes nccl_unique_id(const CallOptions& options = {});

  /// Whether the group has failed in a way that `rejoin` can mend.
  bool can_rejoin() const;
  /// The same, and `caught` is the code of that failure. An error of another group is not ours to recover from.
  bool can_recover_from(ErrorCode caught) const;
  /// After `peer_lost`, waits for the next generation. The rank and the world size may change.
  void rejoin();
  /// Keeps a copy of `state`, which must be the same on all ranks. In a job that can recover, ranks whose n-th
  /// checkpoints differ get `mismatch` from the next collective.
  void checkpoint(const void* state, std::size_t size);
  /// The newest checkpoint that any member holds, or nothing if there never was one. A collective call.
  std::optional<Bytes> restore(const CallOptions& options = {});
  /// Commits the work: once this has returned on any rank, no rank does it again. Later collectives work, but any
  /// failure before `leave` still fails the job, and `rejoin`, `checkpoint`, `restore` and `recover` are refused.
  /// Finishing twice does nothing.
  void finish(const CallOptions& options = {});
  /// Runs `body` on the restored state and finishes; after a failure that `can_rejoin`, rejoins and does so again. Any
  /// other exception aborts the job with its text, and is thrown on.
  void recover(const std::function<void(const std::optional<Bytes>& state)>& body);

  /// Shows a line at the tracker, or in the log without one. It waits while the reader of that log is far behind.
  void print(std::string_view text);
  /// Ends the job: every rank gets `aborted` with this text, and a call that is waiting here returns with it. Any
  /// thread may call it for as long as this object exists. After `leave`, or in a forked child, it does nothing.
  void abort(std::string_view message) noexcept;
  /// Ends this rank's part without waiting for the others. Leaving twice does nothing. During another call, such as
  /// `recover`, it is refused.
  void leave();

 private:
  class State;
  explicit Communicator(std::unique_ptr<State> state);
  State& state() const;

  // The templates' checks, which throw.
  static std::size_t size_in_bytes(std::size_t count, std::size_t element_size);
  static void expect_host(const CallOptions& options);
  void expect_blocks(std::size_t input_count, std::size_t output_count, const std::vector<std::size_t>* counts) const;
  static void expect_whole_elements(std::size_t row_size, std::size_t element_size);

  std::unique_ptr<State> state_;
};

}  // namespace RP_RELEASE_NAMESPACE

/// One communicator per thread, for code that cannot pass a handle around. A thread that ends, or calls `exit`, between
/// `init` and `finalize` aborts the job.
RP_API void init(const WorkerSettings& settings = {});
RP_API Communicator& current();
RP_API void finalize();

/// How many CPUs there are to share among this host's workers, by this process's affinity and its cgroup's quota.
RP_API int usable_cpus();

/// What this build and this host offer, as a JSON object: `version`, `features`, `interfaces` and `nccl`. Of
/// `settings`, only `nccl_path` counts.
RP_API std::string info(const WorkerSettings& settings = {});

}  // namespace rallypoint
