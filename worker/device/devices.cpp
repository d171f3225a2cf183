#include "worker/device/devices.hpp"

#include <exception>

#include "worker/device/device_session.hpp"
#include "worker/device/job_communicators.hpp"

namespace rallypoint::detail {

Devices::Devices(Group& group) : group_(group) {}

Devices::~Devices() = default;

void Devices::in_session(const Operation& operation, const auto& check, const auto& act) {
  const DeviceCaller caller(group_);
  Backend& backend = caller.backend;
  std::exception_ptr refusal;
  try {
    backend.raise_if_failed();
    if (!session_) session_ = std::make_unique<DeviceSession>(caller);
    session_->begin_call(operation);
    try {
      check();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument) throw;
      refusal = std::current_exception();
    }
    if (!refusal) act();
    session_->end_call();
    unsynchronized_ = session_->unsynchronized();
  } catch (const Error& error) {
    std::optional<Failure> cause = backend.failure();
    if (!cause) cause = report_device_error(group_, error);
    // The rank that was interrupted gets `cancelled`, where the others get `aborted`.
    if (error.code() == ErrorCode::cancelled) cause = to_failure(error);
    // Before the caller's buffers are freed, which would block behind a stuck kernel.
    reset();
    raise(*cause);
  } catch (const std::exception& error) {
    abandon(error.what());
    throw;
  } catch (...) {
    abandon("an exception that is no std::exception");
    throw;
  }
  if (refusal) std::rethrow_exception(refusal);
}

void Devices::abandon(const char* reason) {
  if (!group_.worker().failure()) report_device_error(group_, Error(ErrorCode::aborted, reason));
  reset();
}

void Devices::perform(const Operation& operation, const Cuda& where) {
  in_session(
      operation, [&] { session_->check_buffers(operation, where); }, [&] { session_->perform(operation, where); });
}

void Devices::allreduce_list(const Operation& operation, std::span<const Buffer> buffers, const Cuda& where) {
  in_session(
      operation, [&] { session_->check_list(buffers, where); },
      [&] { session_->allreduce_list(operation, buffers, where); });
}

void Devices::synchronize(const Operation& operation, const std::optional<Cuda>& where) {
  const auto check = [&] {
    if (where) session_->check_stream(*where);
  };
  in_session(operation, check, [&] { session_->synchronize(operation.call.label, where); });
}

void* Devices::nccl_communicator(const Operation& operation, int device) {
  void* handle = nullptr;
  in_session(
      operation, [&] { session_->check_lending(device); }, [&] { handle = session_->lend_communicator(device); });
  return handle;
}

Bytes Devices::nccl_unique_id(const Operation& operation) {
  Bytes id;
  in_session(operation, [] {}, [&] { id = session_->unique_id(operation.call.label); });
  return id;
}

std::uint64_t Devices::session_history() const { return session_->history(); }

void Devices::reset() noexcept {
  // A request has failed in the background, while the program may be inside NCCL with this group's handle.
  if (is_library_thread && session_ && session_->has_lent() && !group_.queue().has_blocking_call()) return;
  // Taken back first, so that it aborts alongside the others.
  if (session_) session_->reclaim();
  if (group_.worker().failure()) job_communicators::await_aborts(group_.worker());
  session_.reset();
  unsynchronized_ = false;
}

void Devices::leave() {
  if (!session_) return;
  const Operation operation = session_->last_operation();
  if (session_->unsynchronized()) synchronize(operation, {});
  session_->begin_call(operation);
  if (!group_.worker().failure()) session_->disconnect();
  reset();
}

}  // namespace rallypoint::detail
