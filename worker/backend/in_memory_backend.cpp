#include <algorithm>
#include <thread>

#include "common/device/device_mismatch.hpp"
#include "common/net/interfaces.hpp"
#include "worker/backend/calling_thread.hpp"
#include "worker/backend/in_memory_group.hpp"

namespace rallypoint::detail {
namespace {

/// How long a mismatch waits for the remaining ranks, whose calls show which side is the odd one.
constexpr std::chrono::milliseconds majority_wait{500};

class InMemoryBackend final : public Backend {
 public:
  InMemoryBackend(const WorkerConfig& config, int rank, int size)
      : Backend(config, {.rank = rank,
                         .world_size = size,
                         .local_rank = rank,
                         .local_world_size = size,
                         .task_id = std::to_string(rank),
                         .host = host_name()}) {
    member_ = {membership_.who(), &calls_};
    group_ = InMemoryGroup::enter(config.in_memory, member_, [this] { check_progress(); });
  }
  ~InMemoryBackend() override { depart(); }

  void wait_for_group() {
    const Duration limit = config_.join_timeout;
    const auto has_formed = [&] { return group_->wait_until_formed(std::min<Duration>(limit, wait_slice)); };
    for (Countdown joining(limit); !caller_.wait(joining, has_formed);) group_->time_out_forming(limit);
    run([this] { member_.engine->start(); });
  }

  [[nodiscard]] Activity activity() const override {
    Activity activity = calls_.activity();
    member_.engine->add_traffic(activity);
    return activity;
  }

  void perform(Operation& operation) override {
    raise_if_failed();
    calls_.enter(operation.call);
    countdown_ = Countdown(operation.timeout);
    run([&] { member_.engine->perform(operation); });
    calls_.complete();
  }

  void print(std::string_view text) override { config_.log.print(text); }

  void leave() override {
    depart();
    raise_if_failed();
  }

  void set_stalled(bool stalled) override {
    if (!stalled) return;
    if (const std::optional<Failure> mismatch = find_device_mismatch(group_->snapshots())) fail(*mismatch);
  }

  Failure fail(const Failure& failure) noexcept override { return group_->fail(failure); }
  [[nodiscard]] std::optional<Failure> failure() const override { return group_->failure(); }

 private:
  template <class Action>
  void run(const Action& action) {
    try {
      action();
    } catch (const PeerFault&) {
      // A thread has no link to break: the peer has failed, left or disagreed, and `check_progress` will find out
      // which.
      for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) check_progress();
    }
  }

  void check_progress() {
    const bool is_late = !caller_.may_wait_longer(countdown_);
    const std::vector<RankSnapshot> ranks = group_->snapshots();
    const auto is_gone = [&](int rank) { return ranks[static_cast<std::size_t>(rank)].has_left; };
    if (is_late || countdown_.waited() >= majority_wait || std::ranges::all_of(find_stragglers(ranks), is_gone)) {
      if (const std::optional<Failure> mismatch = find_mismatch(ranks)) raise(fail(*mismatch));
    }
    if (is_late) raise(fail(explain_timeout(ranks, membership_.rank, {.limit = countdown_.limit()})));
  }

  void depart() noexcept {
    if (std::exchange(has_left_, true)) return;
    group_->leave(membership_.rank);
    member_.engine->close(failure());
  }

  CallingThread caller_{*this, config_};
  InMemoryGroup::Rank member_;
  std::shared_ptr<InMemoryGroup> group_;
  Countdown countdown_{forever};
  bool has_left_ = false;
};

}  // namespace

std::unique_ptr<Backend> join_in_memory(const WorkerConfig& config) {
  auto backend = std::make_unique<InMemoryBackend>(config, config.in_memory.rank, config.in_memory.world_size);
  try {
    backend->wait_for_group();
  } catch (...) {
    // The `interrupted` callback may throw anything, and the others must not wait for a rank that has gone.
    backend->fail(blame(ErrorCode::aborted, backend->who(), "gave up joining"));
    throw;
  }
  return backend;
}

}  // namespace rallypoint::detail
