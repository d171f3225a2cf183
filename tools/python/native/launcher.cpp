#include "launcher.hpp"

#include <utility>

#include "interpreter.hpp"

namespace binding {

Launcher::Launcher(const rallypoint::Tracker& tracker, int workers) {
  const auto keep = [this](const Event& event) {
    if (event.kind != Event::Kind::restart && event.kind != Event::Kind::evicted) return;
    const std::scoped_lock lock(mutex_);
    orders_.push_back(event);
  };
  without_gil([&] { line_.emplace(tracker, workers, keep); });
}

nb::list Launcher::take_orders() {
  std::unique_lock lock(mutex_);
  const std::vector<Event> taken = std::exchange(orders_, {});
  lock.unlock();
  nb::list orders;
  for (const Event& each : taken) {
    orders.append(nb::make_tuple(each.kind == Event::Kind::restart ? "restart" : "evict", to_text(each.task_id)));
  }
  return orders;
}

}  // namespace binding
