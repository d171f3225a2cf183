#include "communicator.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <memory>

#include "interpreter.hpp"
#include "log_queue.hpp"
#include "view.hpp"

namespace binding {
namespace {

using rallypoint::Bytes;
using rallypoint::CallOptions;
using rallypoint::Op;
using Label = std::string_view;
using Timeout = std::optional<double>;
using OnWrite = std::optional<nb::handle>;

class Communicator : public rallypoint::Communicator {
 public:
  explicit Communicator(rallypoint::Communicator&& joined) : rallypoint::Communicator(std::move(joined)) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): nanobind destroys it as this class.
  ~Communicator() {
    const std::optional<std::string> failure = unwinding_failure();
    const ReleasedGil released;
    const LogQueue::Unbounded unbounded;
    if (failure) abort(*failure);
    const rallypoint::Communicator ended(std::move(*this));
  }
};

void require(bool condition, const char* message) {
  if (!condition) throw rallypoint::Error(rallypoint::ErrorCode::invalid_argument, message);
}

CallOptions options_of(Label label, Timeout timeout) {
  CallOptions options{.label = label};
  if (timeout) options.timeout = rallypoint::Seconds(*timeout);
  return options;
}

CallOptions options_of(Label label, Timeout timeout, const View& view) {
  CallOptions options = options_of(label, timeout);
  options.cuda = view.cuda();
  options.layout = view.layout();
  return options;
}

void require_same_place(const View& one, const View& other) {
  const auto& a = one.cuda();
  const auto& b = other.cuda();
  require(a && b ? a->device == b->device && a->stream == b->stream : !a && !b,
          "the arrays of one call must all be on the host, or all on one device and stream");
}

rallypoint::Buffer numbers_of(const View& view, Op op) {
  const auto numbers = view.numbers_for(op);
  if (!numbers) throw nb::type_error("the array cannot be reduced");
  return *numbers;
}

nb::bytes to_python(const Bytes& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

bool can_recover_from(const Communicator& self, std::string_view code_name) {
  for (int number = 1; number <= static_cast<int>(rallypoint::ErrorCode::system); ++number) {
    const auto code = static_cast<rallypoint::ErrorCode>(number);
    if (to_string(code) == code_name) return self.can_recover_from(code);
  }
  return false;
}

void join(Communicator* place, std::string_view json, unsigned long main_thread) {
  auto settings = rallypoint::WorkerSettings::from_json(json);
  const auto member = std::make_shared<Communicator*>();
  settings.interrupted = [main_thread, member] {
    // Handlers run on no other thread, and a wait for the GIL would keep this one from its peers.
    if (PyThread_get_thread_ident() != main_thread) return false;
    const std::optional<std::string> raised = LibraryCall::handle_signals();
    if (raised && *member != nullptr) (*member)->abort(*raised);
    return raised.has_value();
  };
  std::optional<rallypoint::Communicator> joined;
  without_gil([&] { joined = rallypoint::Communicator::join(settings); });
  if (joined) *member = new (place) Communicator(std::move(*joined));
}

void allreduce(Communicator& self, const View& view, std::string_view op_name, Label label, Timeout timeout) {
  const Op op = op_named(op_name);
  const auto numbers = numbers_of(view, op);
  const auto options = options_of(label, timeout, view);
  without_gil([&] { self.allreduce(numbers.data, numbers.count, numbers.type, op, options); });
}

void broadcast(Communicator& self, const View& view, int root, Label label, Timeout timeout) {
  without_gil([&] { self.broadcast(view.data(), view.size(), root, options_of(label, timeout, view)); });
}

// The two `try_` functions are the short way for the common array. They do nothing with any other, and say so.
// `on_write` is None, or is called with an array before it is written.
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

bool try_broadcast(Communicator& self, nb::handle array, const OnWrite& on_write, int root, Label label,
                   Timeout timeout) {
  const View view(array);
  if (!view.is_dense() || !view.is_writable()) return false;
  if (on_write && root != self.rank()) (*on_write)(array);
  broadcast(self, view, root, label, timeout);
  return true;
}

void allreduce_list(Communicator& self, const nb::list& views, std::string_view op_name, Label label, Timeout timeout) {
  const Op op = op_named(op_name);
  auto options = options_of(label, timeout);
  std::vector<rallypoint::Buffer> buffers;
  for (const nb::handle item : views) {
    const auto& view = nb::cast<const View&>(item);
    require_same_place(view, nb::cast<const View&>(views[0]));
    options.cuda = view.cuda();
    buffers.push_back(numbers_of(view, op));
  }
  without_gil([&] { self.allreduce(buffers, op, options); });
}

void allgather(Communicator& self, const View& mine, const View& all, Label label, Timeout timeout) {
  require_same_place(mine, all);
  require(all.size() == mine.size() * self.world_size(), "the result's array has the wrong size");
  without_gil([&] { self.allgather(mine.data(), mine.size(), all.data(), options_of(label, timeout, mine)); });
}

// An empty part states nothing. With `asks`, `allocate` is told the others' type and row shape.
std::vector<std::size_t> allgatherv(Communicator& self, const View& mine, std::size_t row_size, bool asks,
                                    const nb::callable& allocate, Label label, Timeout timeout) {
  LibraryCall call;
  nb::object room;
  const auto make_room_for = [&](std::size_t total, const rallypoint::Layout& layout) {
    void* data = nullptr;
    call.call_back([&] {
      room = allocate(total, to_text(layout.type), to_text(layout.shape));
      const auto& view = nb::cast<const View&>(room);
      require(view.is_dense() && view.size() >= total, "the result's array has the wrong size");
      data = view.data();
    });
    return data;
  };
  const auto make_room = [&](std::size_t total) { return make_room_for(total, {}); };
  CallOptions options = options_of(label, timeout, mine);
  if (asks) options.layout = {};
  options.layout.row_size = row_size;
  std::vector<std::size_t> sizes;
  call.without_gil([&] {
    sizes = asks ? self.allgatherv(mine.data(), mine.size(), make_room_for, options)
                 : self.allgatherv(mine.data(), mine.size(), make_room, options);
  });
  return sizes;
}

void reduce_scatter(Communicator& self, const View& input, const View& output, std::string_view op_name,
                    std::optional<std::vector<std::size_t>> counts, Label label, Timeout timeout) {
  const Op op = op_named(op_name);
  const auto from = numbers_of(input, op);
  const auto to = numbers_of(output, op);
  const auto options = options_of(label, timeout, input);
  const auto world_size = static_cast<std::size_t>(self.world_size());
  require_same_place(input, output);
  const bool names_agree = from.layout.type == to.layout.type || from.layout.type.empty() || to.layout.type.empty();
  require(from.type == to.type && names_agree, "the input and the output of reduce_scatter must have the same type");
  if (!counts) {
    require(from.count == to.count * world_size, "the input of reduce_scatter must be world_size times its output");
    without_gil([&] { self.reduce_scatter(from.data, to.data, to.count, to.type, op, options); });
    return;
  }
  std::vector<std::size_t>& blocks = *counts;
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
  without_gil([&] { self.reduce_scatter(from.data, to.data, blocks, to.type, op, options); });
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

nb::object restore(Communicator& self, Label label, Timeout timeout) {
  std::optional<Bytes> state;
  without_gil([&] { state = self.restore(options_of(label, timeout)); });
  return state ? nb::object(to_python(*state)) : nb::none();
}

std::uintptr_t nccl_communicator(Communicator& self, int device, Label label, Timeout timeout) {
  void* handle = nullptr;
  without_gil([&] { handle = self.nccl_communicator(device, options_of(label, timeout)); });
  return std::bit_cast<std::uintptr_t>(handle);
}

nb::bytes nccl_unique_id(Communicator& self, Label label, Timeout timeout) {
  Bytes id;
  without_gil([&] { id = self.nccl_unique_id(options_of(label, timeout)); });
  return to_python(id);
}

nb::tuple stats_of(const Communicator& self) {
  const rallypoint::Stats stats = self.stats();
  return nb::make_tuple(stats.calls, stats.bytes_sent, stats.bytes_received, stats.time_waiting.count(),
                        stats.device_calls_enqueued, stats.device_calls_completed);
}

template <void (rallypoint::Communicator::*collective)(const CallOptions&)>
void without_data(Communicator& self, Label label, Timeout timeout) {
  rallypoint::Communicator& base = self;  // Through the derived class, g++ warns falsely of type punning.
  without_gil([&] { (base.*collective)(options_of(label, timeout)); });
}

void leave(Communicator& self) {
  without_gil([&] {
    const LogQueue::Unbounded unbounded;
    self.leave();
  });
}

}  // namespace

void bind_communicator(nb::module_& module) {
  bind_view(module);
  nb::class_<Communicator>(module, "Communicator")
      .def("__init__", join)
      .def_prop_ro("rank", &Communicator::rank)
      .def_prop_ro("world_size", &Communicator::world_size)
      .def_prop_ro("local_rank", &Communicator::local_rank)
      .def_prop_ro("local_world_size", &Communicator::local_world_size)
      .def_prop_ro("generation", &Communicator::generation)
      .def_prop_ro("is_distributed", &Communicator::is_distributed)
      .def_prop_ro("is_federated", &Communicator::is_federated)
      .def_prop_ro("processor_name", [](const Communicator& self) { return to_text(self.processor_name()); })
      .def("stats", stats_of)
      .def("try_allreduce", try_allreduce)
      .def("try_broadcast", try_broadcast)
      .def("allreduce", allreduce)
      .def("allreduce_list", allreduce_list)
      .def("broadcast", broadcast)
      .def("allgather", allgather)
      .def("allgatherv", allgatherv)
      .def("reduce_scatter", reduce_scatter)
      .def("allreducev", allreducev)
      .def("barrier", without_data<&Communicator::barrier>)
      .def("synchronize", without_data<&Communicator::synchronize>)
      .def("finish", without_data<&Communicator::finish>)
      .def("nccl_communicator", nccl_communicator)
      .def("nccl_unique_id", nccl_unique_id)
      .def("restore", restore)
      .def("checkpoint", [](Communicator& self,
                            const View& state) { without_gil([&] { self.checkpoint(state.data(), state.size()); }); })
      .def("can_rejoin", &Communicator::can_rejoin)
      .def("can_recover_from", can_recover_from)
      .def("rejoin", [](Communicator& self) { without_gil([&] { self.rejoin(); }); })
      .def("print", [](Communicator& self, std::string_view text) { without_gil([&] { self.print(text); }); })
      .def("abort", [](Communicator& self, std::string_view text) { without_gil([&] { self.abort(text); }); })
      .def("leave", leave);
  module.def("require_solo", [] { static_cast<void>(rallypoint::current()); });
}

}  // namespace binding
