#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "request.hpp"

namespace binding {
namespace {

using rallypoint::Buffer;
using rallypoint::Bytes;
using rallypoint::CallOptions;
using rallypoint::Op;

Buffer numbers_of(const View& view, Op op) {
  const auto numbers = view.numbers_for(op);
  if (!numbers) throw nb::type_error("the array cannot be reduced");
  return *numbers;
}

// The `try_` functions are the short way for the common array. They do nothing with any other, and say so.
bool try_allreduce(Communicator& self, nb::handle array, const OnWrite& on_write, std::string_view op_name, Label label,
                   Timeout timeout) {
  const Op op = op_named(op_name);
  const View view(array);
  const auto numbers = view.numbers_for(op);
  if (!view.is_dense() || !view.is_writable() || !numbers) return false;
  if (on_write) (*on_write)(array);
  CallOptions options = options_of(label, timeout);
  options.layout = numbers->layout;
  without_gil([&, buffer = *numbers] { self.allreduce(buffer.data, buffer.count, buffer.type, op, options); });
  return true;
}

bool try_broadcast(Communicator& self, nb::handle array, const OnWrite& on_write, Integer root, Label label,
                   Timeout timeout) {
  const View view(array);
  if (!view.is_dense() || !view.is_writable()) return false;
  if (on_write && root != self.rank()) (*on_write)(array);
  without_gil(
      [&] { self.broadcast(view.data(), view.size(), narrow(root, "root"), options_of(label, timeout, view)); });
  return true;
}

nb::object allreduce(Communicator& self, const View& view, std::string_view op_name, Label label, Timeout timeout,
                     const Owner& owner) {
  const Op op = op_named(op_name);
  const Buffer numbers = numbers_of(view, op);
  const auto options = options_of(label, timeout, view);
  return perform(self, owner,
                 [&](auto& calls) { return calls.allreduce(numbers.data, numbers.count, numbers.type, op, options); });
}

nb::object reduce(Communicator& self, const View& view, std::string_view op_name, Integer root, Label label,
                  Timeout timeout, const Owner& owner) {
  const Op op = op_named(op_name);
  const Buffer numbers = numbers_of(view, op);
  const auto options = options_of(label, timeout, view);
  return perform(self, owner, [&](auto& calls) {
    return calls.reduce(numbers.data, numbers.count, numbers.type, op, narrow(root, "root"), options);
  });
}

nb::object broadcast(Communicator& self, const View& view, Integer root, Label label, Timeout timeout,
                     const Owner& owner) {
  const auto options = options_of(label, timeout, view);
  return perform(self, owner,
                 [&](auto& calls) { return calls.broadcast(view.data(), view.size(), narrow(root, "root"), options); });
}

// Also notes in `options` where they lie.
std::vector<Buffer> buffers_of(const nb::list& views, CallOptions& options, const auto& describe) {
  std::vector<Buffer> buffers;
  buffers.reserve(views.size());
  for (const nb::handle item : views) {
    const auto& view = nb::cast<const View&>(item);
    require_same_place(view, nb::cast<const View&>(views[0]));
    options.cuda = view.cuda();
    buffers.push_back(describe(view));
  }
  return buffers;
}

// `type` is that of the list as a whole.
nb::object allreduce_list(Communicator& self, const nb::list& views, std::string_view type, std::string_view op_name,
                          Label label, Timeout timeout, const Owner& owner) {
  const Op op = op_named(op_name);
  auto options = options_of(label, timeout);
  options.layout.type = type;
  const auto buffers = buffers_of(views, options, [op](const View& view) { return numbers_of(view, op); });
  return perform(self, owner, [&](auto& calls) { return calls.allreduce(buffers, op, options); });
}

nb::object broadcast_list(Communicator& self, const nb::list& views, std::string_view type, Integer root, Label label,
                          Timeout timeout, const Owner& owner) {
  auto options = options_of(label, timeout);
  options.layout.type = type;
  const auto buffers = buffers_of(views, options, [](const View& view) {
    const Buffer bytes{view.data(), view.size(), rallypoint::DataType::uint8, view.layout()};
    return view.numbers_for(Op::max).value_or(bytes);
  });
  return perform(self, owner,
                 [&](auto& calls) { return calls.broadcast_list(buffers, narrow(root, "root"), options); });
}

nb::object reduce_scatter(Communicator& self, const View& input, const View& output, std::string_view op_name,
                          std::optional<Sizes> counts, Label label, Timeout timeout, const Owner& owner) {
  const Op op = op_named(op_name);
  const Buffer from = numbers_of(input, op);
  const Buffer to = numbers_of(output, op);
  const auto options = options_of(label, timeout, input);
  const auto world_size = static_cast<std::size_t>(self.world_size());
  require_same_place(input, output);
  const bool names_agree = from.layout.type == to.layout.type || from.layout.type.empty() || to.layout.type.empty();
  require(from.type == to.type && names_agree, "the input and the output of reduce_scatter must have the same type");
  if (!counts) {
    require(from.count == to.count * world_size, "the input of reduce_scatter must be world_size times its output");
    return perform(self, owner, [&](auto& calls) {
      return calls.reduce_scatter(from.data, to.data, to.count, to.type, op, options);
    });
  }
  Sizes& blocks = *counts;
  require(blocks.size() == world_size, "reduce_scatter needs one count for each rank");
  std::size_t left = input.count();
  for (const std::size_t count : blocks) {
    require(count <= left, "the counts of reduce_scatter add up to more than its input");
    left -= count;
  }
  require(left == 0, "the counts of reduce_scatter add up to less than its input");
  require(blocks[self.rank()] == output.count(), "the output of reduce_scatter must be as long as this rank's count");
  if (from.count != input.count()) {
    for (std::size_t& count : blocks) count *= from.count / input.count();
  }
  return perform(self, owner,
                 [&](auto& calls) { return calls.reduce_scatter(from.data, to.data, blocks, to.type, op, options); });
}

nb::bytes allreducev(Communicator& self, const nb::bytes& mine, const nb::callable& merge, Label label,
                     Timeout timeout) {
  const auto assign = [](Bytes& target, const nb::bytes& source) {
    const auto* first = static_cast<const std::byte*>(source.data());
    target.assign(first, first + source.size());
  };
  LibraryCall call;
  const auto merge_in_python = [&](Bytes& value, const Bytes& next) {
    call.call_back([&] { assign(value, nb::bytes(merge(to_python(value), to_python(next)))); });
  };
  Bytes value;
  assign(value, mine);
  call.without_gil([&] { self.allreducev(value, merge_in_python, options_of(label, timeout)); });
  return to_python(value);
}

nb::object barrier(Communicator& self, Label label, Timeout timeout, const Owner& owner) {
  return perform(self, owner, [&](auto& calls) { return calls.barrier(options_of(label, timeout)); });
}

}  // namespace

void bind_reductions(CommunicatorClass& type) {
  type.def("try_allreduce", try_allreduce)
      .def("try_broadcast", try_broadcast)
      .def("allreduce", allreduce)
      .def("allreduce_list", allreduce_list)
      .def("reduce", reduce)
      .def("reduce_scatter", reduce_scatter)
      .def("allreducev", allreducev)
      .def("broadcast", broadcast)
      .def("broadcast_list", broadcast_list)
      .def("barrier", barrier);
}

}  // namespace binding
