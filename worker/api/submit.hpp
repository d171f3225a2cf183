#pragma once

#include <fmt/format.h>

#include <memory>
#include <type_traits>
#include <utility>

#include "common/base/byte_units.hpp"
#include "worker/api/group_handle.hpp"

/// Every collective has a *plan*, which checks its arguments and fills in an Operation when it is started. The plan
/// returns the *steps*, which own all else that they need, and run when the call's turn has come. A blocking call does
/// both at once, and a request keeps the steps for later.
namespace rallypoint::detail {

/// The steps of most calls.
struct OneStep {
  std::optional<Cuda> cuda;

  void operator()(Group& group, Operation& operation) const { group.run(operation, cuda); }
};

template <class Steps>
class CollectiveRequest final : public CallQueue::Request {
 public:
  CollectiveRequest(const GroupHandle& handle, Operation operation, Steps steps)
      : Request(handle.worker, handle.group->queue(), is_worth_a_wake_up(operation)),
        group_(handle.group),
        operation_(std::move(operation)),
        steps_(std::move(steps)) {}

 private:
  // For a short call, a pooled thread's next look comes soon enough, and its caller may well wait for it before.
  static bool is_worth_a_wake_up(const Operation& operation) {
    return !std::is_same_v<Steps, OneStep> || operation.input.size() + operation.output.size() > 16 * kibibyte;
  }

  void perform(bool may_spin) override {
    if (group_->is_released) group_->expect_open();
    group_->throw_if_failed();
    operation_.may_spin = may_spin;
    try {
      if constexpr (std::is_void_v<std::invoke_result_t<Steps&, Group&, Operation&>>) {
        steps_(*group_, operation_);
      } else {
        sizes = steps_(*group_, operation_);
      }
    } catch (...) {
      // Nobody may ever wait for it.
      worker().fail_after_exception(describe(operation_.call));
      throw;
    }
  }

  std::shared_ptr<Group> group_;
  Operation operation_;
  Steps steps_;
};

template <Mode mode>
auto submit(GroupHandle* handle, CallKind kind, const CallOptions& options, const auto& plan) {
  Group& group = group_in(handle);
  if constexpr (mode == Mode::blocking) {
    const Group::Turn turn(group);
    Operation& operation = begin_operation(group, kind, options);
    return plan(group, operation)(group, operation);
  } else {
    group.begin_use();
    if (options.cuda) {
      throw Error(ErrorCode::unsupported,
                  fmt::format("{} on device buffers has no request form, since its stream orders it already; make the "
                              "plain call, and later synchronize",
                              to_string(kind)));
    }
    Operation operation{.call = {.kind = kind}};
    operation.timeout = apply_options(operation.call, options, group.worker().config);
    auto steps = plan(group, operation);
    group.worker().backend().raise_if_failed();
    auto request =
        std::make_shared<CollectiveRequest<decltype(steps)>>(*handle, std::move(operation), std::move(steps));
    group.queue().push(request);
    return rallypoint::Request(std::move(request));
  }
}

}  // namespace rallypoint::detail
