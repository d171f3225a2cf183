#pragma once

#include <rallypoint/arguments.hpp>
#include <rallypoint/request.hpp>

#include <cstddef>
#include <iterator>
#include <type_traits>
#include <vector>

namespace rallypoint {
namespace detail {
struct GroupHandle;
}  // namespace detail

inline namespace RP_RELEASE_NAMESPACE {

class Communicator;
enum class RP_API Mode { blocking, async };  // Clang hides `Calls<mode>` unless its argument is exported too.

/// The collectives and messages of one group. Those of a `Communicator` return when they are done. Those of its
/// `async()` give a `Request` at once, having copied all their arguments but the data.
template <Mode mode>
class RP_API Calls {
 public:
  using Sizes = std::vector<std::size_t>;
  template <class Result = void>
  using Gives = std::conditional_t<mode == Mode::blocking, Result, Request>;

  // On untyped memory. A `size` is in bytes, and a `count` in elements of `type`.

  Gives<> allreduce(void* data, std::size_t count, DataType type, Op op, const CallOptions& options = {});
  /// Reduces all of `buffers` in one call, or in one for each type among them. Their counts are compared too.
  Gives<> allreduce(const std::vector<Buffer>& buffers, Op op = Op::sum, const CallOptions& options = {});
  /// In place on `root`. The others' data stays as it is.
  Gives<> reduce(void* data, std::size_t count, DataType type, Op op, int root, const CallOptions& options = {});
  /// `input` holds world_size blocks of `count` elements; rank r receives the reduction of every block r.
  Gives<> reduce_scatter(const void* input, void* output, std::size_t count, DataType type, Op op,
                         const CallOptions& options = {});
  /// The same with `counts[r]` elements in block r.
  Gives<> reduce_scatter(const void* input, void* output, const Sizes& counts, DataType type, Op op,
                         const CallOptions& options = {});
  Gives<> broadcast(void* data, std::size_t size, int root, const CallOptions& options = {});
  /// All of `buffers` in one call, on the host. Data that is no number is `uint8`, with its type in its layout.
  Gives<> broadcast_list(const std::vector<Buffer>& buffers, int root, const CallOptions& options = {});
  /// `all` holds world_size × `size` bytes, and `mine` may be this rank's part of it.
  Gives<> allgather(const void* mine, std::size_t size, void* all, const CallOptions& options = {});
  /// Finds every rank's size, asks `allocate` for room for their total, and gives the sizes in rank order.
  Gives<Sizes> allgatherv(const void* mine, std::size_t size, const Allocator& allocate,
                          const CallOptions& options = {});
  /// `allgather` for `root` alone. The others' `all` is ignored.
  Gives<> gather(const void* mine, std::size_t size, void* all, int root, const CallOptions& options = {});
  /// `allgatherv` for `root` alone. The others' `allocate` is ignored, and they get no sizes.
  Gives<Sizes> gatherv(const void* mine, std::size_t size, const Allocator& allocate, int root,
                       const CallOptions& options = {});
  /// Rank r gets block r of `root`'s `all`, where `root`'s `output` may lie. The others' `all` is ignored.
  Gives<> scatter(const void* all, void* output, std::size_t size, int root, const CallOptions& options = {});
  /// The same with `sizes[r]` bytes in block r, which only `root` needs to know. Gives this rank's size alone.
  Gives<Sizes> scatterv(const void* all, const Sizes& sizes, const Allocator& allocate, int root,
                        const CallOptions& options = {});
  /// The same for a rank that knows its size, which is checked.
  Gives<> scatterv(const void* all, const Sizes& sizes, void* output, std::size_t size, int root,
                   const CallOptions& options = {});
  /// Both hold world_size blocks of `size` bytes. Block r of `input` goes to rank r, and block r of `output` is from
  /// it.
  Gives<> alltoall(const void* input, void* output, std::size_t size, const CallOptions& options = {});
  /// The same with `sizes[r]` bytes for rank r. Finds what each rank sends here, and gives those sizes.
  Gives<Sizes> alltoallv(const void* input, const Sizes& sizes, const Allocator& allocate,
                         const CallOptions& options = {});
  /// The same for a rank that knows those sizes, which are checked.
  Gives<> alltoallv(const void* input, const Sizes& sizes, void* output, const Sizes& output_sizes,
                    const CallOptions& options = {});
  Gives<> barrier(const CallOptions& options = {});

  /// Up to 64 KiB are copied, unless `to` has 1 MiB of ours that it has not received. Any other waits for the receive.
  Gives<> send(const void* data, std::size_t size, int to, int tag = 0, const CallOptions& options = {});
  /// Takes the oldest message with this tag from `source`, which must have `size` bytes. Gives the sender's rank.
  Gives<int> recv(void* buffer, std::size_t size, int source, int tag = 0, const CallOptions& options = {});
  /// The same for a message of any size.
  Gives<Received> recv_bytes(int source, int tag = 0, const CallOptions& options = {});
  /// Both at once, so that ranks in a ring cannot block each other. The options' layout is that of `data`.
  Gives<int> sendrecv(const void* data, std::size_t size, int to, void* buffer, std::size_t buffer_size, int source,
                      int tag = 0, const CallOptions& options = {}, const Layout& buffer_layout = {});

  // The same on any contiguous range, or on a typed pointer and a count of its elements.

  template <class T, class = detail::IfNumber<T>>
  Gives<> allreduce(T* data, std::size_t count, Op op = Op::sum, const CallOptions& options = {}) {
    return allreduce(data, count, DataTypeOf<T>::value, op, detail::for_reducing<T>(options));
  }
  template <class Range, class = detail::IfNumber<detail::Element<Range>>>
  Gives<> allreduce(Range&& values, Op op = Op::sum, const CallOptions& options = {}) {
    return allreduce(std::data(values), std::size(values), op, options);
  }

  template <class T, class = detail::IfNumber<T>>
  Gives<> reduce(T* data, std::size_t count, Op op, int root, const CallOptions& options = {}) {
    return reduce(data, count, DataTypeOf<T>::value, op, root, detail::for_reducing<T>(options));
  }
  template <class Range, class = detail::IfNumber<detail::Element<Range>>>
  Gives<> reduce(Range&& values, Op op = Op::sum, int root = 0, const CallOptions& options = {}) {
    return reduce(std::data(values), std::size(values), op, root, options);
  }

  /// `input` holds world_size blocks of the size of `output`.
  template <class Input, class Output, class T = detail::Element<Output>, class = detail::IfNumber<T>>
  Gives<> reduce_scatter(const Input& input, Output&& output, Op op = Op::sum, const CallOptions& options = {}) {
    const T* const elements = std::data(input);
    expect_blocks(std::size(input), std::size(output), nullptr);
    return reduce_scatter(elements, std::data(output), std::size(output), DataTypeOf<T>::value, op,
                          detail::for_reducing<T>(options));
  }
  template <class Input, class Output, class T = detail::Element<Output>, class = detail::IfNumber<T>>
  Gives<> reduce_scatter(const Input& input, Output&& output, const Sizes& counts, Op op = Op::sum,
                         const CallOptions& options = {}) {
    const T* const elements = std::data(input);
    expect_blocks(std::size(input), std::size(output), &counts);
    return reduce_scatter(elements, std::data(output), counts, DataTypeOf<T>::value, op,
                          detail::for_reducing<T>(options));
  }

  template <class T, class = detail::IfPlain<T>>
  Gives<> broadcast(T* data, std::size_t count, int root, const CallOptions& options = {}) {
    return broadcast(static_cast<void*>(data), size_in_bytes(count, sizeof(T)), root, detail::for_moving<T>(options));
  }
  template <class Range, class = detail::IfPlain<detail::Element<Range>>>
  Gives<> broadcast(Range&& values, int root, const CallOptions& options = {}) {
    return broadcast(std::data(values), std::size(values), root, options);
  }

  template <class T, class = detail::IfPlain<T>>
  Gives<> allgather(const T* mine, std::size_t count, T* all, const CallOptions& options = {}) {
    return allgather(untyped(mine), size_in_bytes(count, sizeof(T)), untyped(all), detail::for_moving<T>(options));
  }

  template <class T, class = detail::IfPlain<T>>
  Gives<> gather(const T* mine, std::size_t count, T* all, int root, const CallOptions& options = {}) {
    return gather(untyped(mine), size_in_bytes(count, sizeof(T)), untyped(all), root, detail::for_moving<T>(options));
  }

  template <class T, class = detail::IfPlain<T>>
  Gives<> scatter(const T* all, T* output, std::size_t count, int root, const CallOptions& options = {}) {
    return scatter(untyped(all), untyped(output), size_in_bytes(count, sizeof(T)), root,
                   detail::for_moving<T>(options));
  }
  template <class Input, class Output, class = detail::IfPlain<detail::Element<Output>>>
  Gives<> scatter(const Input& all, Output&& output, int root = 0, const CallOptions& options = {}) {
    if (is_root(root)) expect_blocks(std::size(all), std::size(output), nullptr);
    const detail::Element<Output>* const elements = std::data(all);
    return scatter(elements, std::data(output), std::size(output), root, options);
  }
  template <class Input, class Output, class T = detail::Element<Output>, class = detail::IfPlain<T>,
            class = detail::Element<const Input>>
  Gives<> scatterv(const Input& all, const Sizes& counts, Output&& output, int root, const CallOptions& options = {}) {
    const T* const elements = std::data(all);
    const Sizes sizes = is_root(root) ? sizes_in_bytes(counts, sizeof(T), std::size(all), "the input") : Sizes{};
    return scatterv(untyped(elements), sizes, untyped(std::data(output)), std::size(output) * sizeof(T), root,
                    detail::for_moving<T>(options));
  }

  template <class T, class = detail::IfPlain<T>>
  Gives<> alltoall(const T* input, T* output, std::size_t count, const CallOptions& options = {}) {
    return alltoall(untyped(input), untyped(output), size_in_bytes(count, sizeof(T)), detail::for_moving<T>(options));
  }
  template <class Input, class Output, class = detail::IfPlain<detail::Element<Output>>>
  Gives<> alltoall(const Input& input, Output&& output, const CallOptions& options = {}) {
    const detail::Element<Output>* const elements = std::data(input);
    return alltoall(elements, std::data(output), block_of(std::size(input), std::size(output)), options);
  }
  template <class Input, class Output, class T = detail::Element<Output>, class = detail::IfPlain<T>,
            class = detail::Element<const Input>>
  Gives<> alltoallv(const Input& input, const Sizes& counts, Output&& output, const Sizes& output_counts,
                    const CallOptions& options = {}) {
    const T* const elements = std::data(input);
    return alltoallv(
        untyped(elements), sizes_in_bytes(counts, sizeof(T), std::size(input), "the input"), untyped(std::data(output)),
        sizes_in_bytes(output_counts, sizeof(T), std::size(output), "the output"), detail::for_moving<T>(options));
  }

  template <class T, class = detail::IfPlain<T>>
  Gives<> send(const T* data, std::size_t count, int to, int tag = 0, const CallOptions& options = {}) {
    return send(untyped(data), size_in_bytes(count, sizeof(T)), to, tag, detail::for_moving<T>(options));
  }
  template <class Range, class = detail::IfPlain<detail::Element<const Range>>>
  Gives<> send(const Range& values, int to) {
    return send(std::data(values), std::size(values), to);
  }
  template <class Range, class = detail::IfPlain<detail::Element<const Range>>>
  Gives<> send(const Range& values, int to, int tag, const CallOptions& options = {}) {
    static_assert(!std::is_array_v<Range>, "this could be a count and a rank; pass std::data(array), count, rank, tag");
    return send(std::data(values), std::size(values), to, tag, options);
  }

  template <class T, class = detail::IfPlain<T>>
  Gives<int> recv(T* buffer, std::size_t count, int source, int tag = 0, const CallOptions& options = {}) {
    return recv(untyped(buffer), size_in_bytes(count, sizeof(T)), source, tag, detail::for_moving<T>(options));
  }
  template <class Range, class = detail::IfPlain<detail::Element<Range>>>
  Gives<int> recv(Range&& buffer, int source) {
    return recv(std::data(buffer), std::size(buffer), source);
  }
  template <class Range, class = detail::IfPlain<detail::Element<Range>>>
  Gives<int> recv(Range&& buffer, int source, int tag, const CallOptions& options = {}) {
    static_assert(!std::is_array_v<std::remove_reference_t<Range>>,
                  "this could be a count and a rank; pass std::data(array), count, rank, tag");
    return recv(std::data(buffer), std::size(buffer), source, tag, options);
  }

  template <class Input, class Output, class T = detail::Element<const Input>, class U = detail::Element<Output>,
            class = detail::IfPlain<T>, class = detail::IfPlain<U>>
  Gives<int> sendrecv(const Input& values, int to, Output&& buffer, int source, int tag = 0,
                      const CallOptions& options = {}) {
    return sendrecv(untyped(std::data(values)), std::size(values) * sizeof(T), to, untyped(std::data(buffer)),
                    std::size(buffer) * sizeof(U), source, tag, detail::for_moving<T>(options),
                    detail::for_moving<U>(options).layout);
  }

 protected:
  friend class Communicator;
  explicit Calls(detail::GroupHandle* handle) noexcept : handle_(handle) {}

  static const void* untyped(const void* data) { return data; }
  static void* untyped(void* data) { return data; }

  // The templates' checks, which throw.
  static std::size_t size_in_bytes(std::size_t count, std::size_t element_size);
  bool is_root(int root) const;
  void expect_blocks(std::size_t input_count, std::size_t output_count, const Sizes* counts) const;
  std::size_t block_of(std::size_t input_count, std::size_t output_count) const;
  Sizes sizes_in_bytes(const Sizes& counts, std::size_t element_size, std::size_t total, const char* name) const;

  /// Null once its communicator has been moved from.
  detail::GroupHandle* handle_;
};

extern template class Calls<Mode::blocking>;
extern template class Calls<Mode::async>;

}  // namespace RP_RELEASE_NAMESPACE
}  // namespace rallypoint
