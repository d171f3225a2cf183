#pragma once

#include <nanobind/nanobind.h>

#include <rallypoint/worker.hpp>

namespace binding {

/// The Python classes above this one prepare the arrays and carry the documentation.
class Communicator : public rallypoint::Communicator {
 public:
  enum class Kind : bool { whole, subgroup };

  Communicator(rallypoint::Communicator&& made, Kind kind) : rallypoint::Communicator(std::move(made)), kind_(kind) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): nanobind destroys it as this class.
  ~Communicator();

 private:
  Kind kind_;
};

using CommunicatorClass = nanobind::class_<Communicator>;

/// Adds `Communicator`, with all the calls below.
void bind_communicator(nanobind::module_& module);
/// The collectives that work in place.
void bind_reductions(CommunicatorClass& type);
/// The gathers, the scatters and the all-to-alls.
void bind_block_calls(CommunicatorClass& type);
void bind_messages(CommunicatorClass& type);

}  // namespace binding
