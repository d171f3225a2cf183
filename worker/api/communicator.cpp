#include <rallypoint/worker.hpp>

#include <utility>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "worker/api/communicator_state.hpp"

namespace rallypoint {

Communicator Communicator::join(const WorkerSettings& settings) {
  return Communicator(std::make_unique<State>(settings));
}

Communicator::Communicator(std::unique_ptr<State> state) : state_(std::move(state)) {}
Communicator::Communicator(Communicator&&) noexcept = default;

Communicator& Communicator::operator=(Communicator&& other) noexcept {
  Communicator replaced(std::move(other));
  state_.swap(replaced.state_);
  return *this;
}

Communicator::~Communicator() {
  if (!state_) return;
  if (state_->fork_guard.inherited()) {
    [[maybe_unused]] const State* const leaked = state_.release();
  } else {
    state_->end();
  }
}

Communicator::State& Communicator::state() const {
  if (!state_) reject_argument("this communicator has been moved from; use the one it was moved to");
  return *state_;
}

int Communicator::rank() const { return state().membership().rank; }
int Communicator::world_size() const { return state().membership().world_size; }
int Communicator::local_rank() const { return state().membership().local_rank; }
int Communicator::local_world_size() const { return state().membership().local_world_size; }
int Communicator::generation() const { return state().membership().generation; }
bool Communicator::is_distributed() const { return state().config.backend != BackendKind::solo; }
bool Communicator::is_federated() const { return state().config.backend == BackendKind::federated; }
std::string Communicator::processor_name() const { return state().membership().host; }
Stats Communicator::stats() const { return state().stats(); }

void Communicator::synchronize(const CallOptions& options) {
  const State::CallGuard self(state());
  self->throw_if_failed();
  self->devices.synchronize(self->start(CallKind::synchronize, options), options.cuda);
}

void* Communicator::nccl_communicator(int device, const CallOptions& options) {
  const State::CallGuard self(state());
  self->throw_if_failed();
  return self->devices.nccl_communicator(self->start(CallKind::device_setup, options), device);
}

Bytes Communicator::nccl_unique_id(const CallOptions& options) {
  const State::CallGuard self(state());
  self->throw_if_failed();
  return self->devices.nccl_unique_id(self->start(CallKind::device_setup, options));
}

void Communicator::print(std::string_view text) {
  const State::CallGuard self(state());
  self->in_backend("print", [&] { self->backend->print(shortened(text, limits::message_bytes)); });
}

void Communicator::abort(std::string_view message) noexcept {
  if (state_) state_->abort(message);
}

void Communicator::leave() {
  if (state_) state_->leave();
}

}  // namespace rallypoint
