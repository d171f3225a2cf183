#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <numeric>
#include <tuple>

#include "request.hpp"

namespace binding {
namespace {

using rallypoint::Allocator;
using rallypoint::CallOptions;

/// None on a rank whose array the call ignores.
using MaybeView = std::optional<const View*>;
/// None on a rank that receives nothing.
using Allocate = std::optional<nb::handle>;
/// What a rank states in a call whose name ends in v: the type, the shape of a row, and its bytes.
using Rows = std::tuple<std::string_view, std::string_view, std::size_t>;

void* data_of(const MaybeView& view) { return view ? (*view)->data() : nullptr; }

void require_blocks(const Communicator& self, const View& all, const View& block) {
  require_same_place(all, block);
  require(all.size() == block.size() * self.world_size(), "the array must hold one block for each rank");
}

void require_total(const Sizes& sizes, const View& view) {
  require(std::reduce(sizes.begin(), sizes.end()) == view.size(), "the counts do not add up to the array's length");
}

CallOptions options_for_rows(Label label, Timeout timeout, const MaybeView& view, const Rows& rows) {
  CallOptions options = view ? options_of(label, timeout, **view) : options_of(label, timeout);
  options.layout = std::make_from_tuple<rallypoint::Layout>(rows);
  return options;
}

// `allocate(total, type, shape)` gives a view of the room, and keeps that alive. With `asks` it is told the type and
// the row shape that the others state.
template <class Call>
nb::object perform_allocating(Communicator& self, const Owner& owner, const Allocate& allocate, bool asks,
                              const Call& call) {
  LibraryCall in_library;
  LibraryCall* const blocking = owner ? nullptr : &in_library;
  const auto make_room = [allocate, blocking](std::size_t total, const rallypoint::Layout& layout) {
    void* data = nullptr;
    const auto ask_python = [&] {
      const nb::object room = allocate.value()(total, to_text(layout.type), to_text(layout.shape));
      const auto& view = nb::cast<const View&>(room);
      require(view.is_dense() && view.size() >= total, "the result's array has the wrong size");
      data = view.data();
    };
    if (blocking != nullptr) {
      blocking->call_back(ask_python);
    } else {
      call_back_for_request(ask_python);
    }
    return data;
  };
  const Allocator allocator =
      asks ? Allocator(make_room) : Allocator([make_room](std::size_t total) { return make_room(total, {}); });
  return perform(self, owner, in_library, [&](auto& calls) { return call(calls, allocator); });
}

nb::object allgather(Communicator& self, const View& mine, const View& all, Label label, Timeout timeout,
                     const Owner& owner) {
  require_blocks(self, all, mine);
  const auto options = options_of(label, timeout, mine);
  return perform(self, owner,
                 [&](auto& calls) { return calls.allgather(mine.data(), mine.size(), all.data(), options); });
}

nb::object gather(Communicator& self, const View& mine, const MaybeView& all, Integer root, Label label,
                  Timeout timeout, const Owner& owner) {
  if (all) require_blocks(self, **all, mine);
  const auto options = options_of(label, timeout, mine);
  return perform(self, owner, [&](auto& calls) {
    return calls.gather(mine.data(), mine.size(), data_of(all), narrow(root, "root"), options);
  });
}

nb::object scatter(Communicator& self, const MaybeView& all, const View& output, Integer root, Label label,
                   Timeout timeout, const Owner& owner) {
  if (all) require_blocks(self, **all, output);
  const auto options = options_of(label, timeout, output);
  return perform(self, owner, [&](auto& calls) {
    return calls.scatter(data_of(all), output.data(), output.size(), narrow(root, "root"), options);
  });
}

nb::object alltoall(Communicator& self, const View& input, const View& output, Label label, Timeout timeout,
                    const Owner& owner) {
  require_same_place(input, output);
  const std::size_t size = input.size() / self.world_size();
  require(size * self.world_size() == input.size() && output.size() == input.size(),
          "the input and the output of alltoall must each hold one block for each rank");
  const auto options = options_of(label, timeout, input);
  return perform(self, owner, [&](auto& calls) { return calls.alltoall(input.data(), output.data(), size, options); });
}

nb::object allgatherv(Communicator& self, const View& mine, const Rows& rows, bool asks, const Allocate& allocate,
                      Label label, Timeout timeout, const Owner& owner) {
  const auto options = options_for_rows(label, timeout, &mine, rows);
  return perform_allocating(self, owner, allocate, asks, [&](auto& calls, const Allocator& allocator) {
    return calls.allgatherv(mine.data(), mine.size(), allocator, options);
  });
}

nb::object gatherv(Communicator& self, const View& mine, Integer root, const Rows& rows, bool asks,
                   const Allocate& allocate, Label label, Timeout timeout, const Owner& owner) {
  const auto options = options_for_rows(label, timeout, &mine, rows);
  return perform_allocating(self, owner, allocate, asks, [&](auto& calls, const Allocator& allocator) {
    return calls.gatherv(mine.data(), mine.size(), allocator, narrow(root, "root"), options);
  });
}

// Off the root, `all` is not read, but says where the result is to lie.
nb::object scatterv(Communicator& self, const MaybeView& all, const Sizes& sizes, Integer root, const Rows& rows,
                    bool asks, const Allocate& allocate, Label label, Timeout timeout, const Owner& owner) {
  if (all && root == self.rank()) require_total(sizes, **all);
  const auto options = options_for_rows(label, timeout, all, rows);
  return perform_allocating(self, owner, allocate, asks, [&](auto& calls, const Allocator& allocator) {
    return calls.scatterv(data_of(all), sizes, allocator, narrow(root, "root"), options);
  });
}

nb::object scatterv_into(Communicator& self, const MaybeView& all, const Sizes& sizes, const View& output, Integer root,
                         const Rows& rows, Label label, Timeout timeout, const Owner& owner) {
  if (all) {
    require_total(sizes, **all);
    require_same_place(**all, output);
  }
  const auto options = options_for_rows(label, timeout, &output, rows);
  return perform(self, owner, [&](auto& calls) {
    return calls.scatterv(data_of(all), sizes, output.data(), output.size(), narrow(root, "root"), options);
  });
}

nb::object alltoallv(Communicator& self, const View& input, const Sizes& sizes, const Rows& rows, bool asks,
                     nb::handle allocate, Label label, Timeout timeout, const Owner& owner) {
  require_total(sizes, input);
  const auto options = options_for_rows(label, timeout, &input, rows);
  return perform_allocating(self, owner, allocate, asks, [&](auto& calls, const Allocator& allocator) {
    return calls.alltoallv(input.data(), sizes, allocator, options);
  });
}

nb::object alltoallv_into(Communicator& self, const View& input, const Sizes& sizes, const View& output,
                          const Sizes& output_sizes, const Rows& rows, Label label, Timeout timeout,
                          const Owner& owner) {
  require_total(sizes, input);
  require_total(output_sizes, output);
  require_same_place(input, output);
  const auto options = options_for_rows(label, timeout, &input, rows);
  return perform(self, owner, [&](auto& calls) {
    return calls.alltoallv(input.data(), sizes, output.data(), output_sizes, options);
  });
}

}  // namespace

void bind_block_calls(CommunicatorClass& type) {
  type.def("allgather", allgather)
      .def("gather", gather)
      .def("scatter", scatter)
      .def("alltoall", alltoall)
      .def("allgatherv", allgatherv)
      .def("gatherv", gatherv)
      .def("scatterv", scatterv)
      .def("scatterv_into", scatterv_into)
      .def("alltoallv", alltoallv)
      .def("alltoallv_into", alltoallv_into);
}

}  // namespace binding
