#include "watcher.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <rallypoint/watcher.hpp>

#include "interpreter.hpp"
#include "log_queue.hpp"
#include "stacks.hpp"

namespace binding {
namespace {

class Watcher {
 public:
  explicit Watcher(std::string_view json) {
    auto settings = rallypoint::WorkerSettings::from_json(json);
    provide_stacks(settings);
    without_gil([&] { watcher_.emplace(settings); });
  }
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher() {
    const ReleasedGil released;
    const LogQueue::Unbounded unbounded;
    watcher_.reset();
  }

  rallypoint::Watcher* operator->() { return &watcher_.value(); }

 private:
  std::optional<rallypoint::Watcher> watcher_;
};

void note_call(Watcher& self, int group, std::uint64_t number, std::string name, std::string data, bool in_call,
               bool stalled) {
  self->note_call(group, {number, std::move(name), std::move(data), in_call, stalled});
}

void note_messages(Watcher& self, const std::vector<std::tuple<int, bool, int, std::string>>& stalled) {
  std::vector<rallypoint::Watcher::Message> messages;
  messages.reserve(stalled.size());
  for (const auto& [group, is_send, peer, data] : stalled) messages.push_back({group, is_send, peer, data});
  self->note_messages(messages);
}

nb::str explain(Watcher& self, std::string_view error) {
  std::string cause;
  without_gil([&] { cause = self->explain(error); });
  return to_text(cause);
}

nb::object problem_of(Watcher& self) {
  const std::optional<std::string> problem = self->problem();
  return problem ? nb::object(to_text(*problem)) : nb::none();
}

}  // namespace

void bind_watcher(nb::module_& module) {
  nb::class_<Watcher>(module, "Watcher")
      .def(nb::init<std::string_view>())
      .def("add_group", [](Watcher& self, const std::vector<int>& ranks,
                           std::string_view name) { return self->add_group(ranks, name); })
      .def("drop_group", [](Watcher& self, int group) { self->drop_group(group); })
      .def("note_call", note_call)
      .def("note_messages", note_messages)
      .def("note_watchdog", [](Watcher& self) { self->note_watchdog(); })
      .def("abort", [](Watcher& self, std::string_view reason) { without_gil([&] { self->abort(reason); }); })
      .def("explain", explain)
      .def("problem", problem_of)
      .def("leave", [](Watcher& self) { without_gil([&] { self->leave(); }); });
}

}  // namespace binding
