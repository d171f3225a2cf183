#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "common/device/device_mismatch.hpp"
#include "common/net/interfaces.hpp"
#include "worker/backend/calling_thread.hpp"
#include "worker/backend/in_memory_job.hpp"

namespace rallypoint::detail {
namespace {

/// How long a mismatch waits for the remaining ranks, whose calls show which side is the odd one.
constexpr std::chrono::milliseconds majority_wait{500};

class InMemoryBackend final : public Backend {
 public:
  InMemoryBackend(const WorkerConfig& config, BackendOwner& owner, int rank, int size)
      : Backend(config, {.rank = rank,
                         .world_size = size,
                         .local_rank = rank,
                         .local_world_size = size,
                         .task_id = std::to_string(rank),
                         .host = host_name()}),
        member_{membership_.who(), &owner},
        job_(InMemoryJob::enter(config.in_memory, member_)) {}
  ~InMemoryBackend() override { job_->leave(membership_.rank); }

  WorkerId identify(int rank) override { return {rank, std::to_string(rank), membership_.host}; }

  void await_generation() override {
    const Duration limit = config_.join_timeout;
    const auto has_formed = [&] { return job_->wait_until_formed(std::min<Duration>(limit, wait_slice)); };
    try {
      for (Countdown joining(limit); !caller_.wait(joining, has_formed);) job_->time_out_forming(limit);
    } catch (...) {
      // The `interrupted` callback may throw anything, and the others must not wait for a rank that has gone.
      fail(blame(ErrorCode::aborted, who(), "gave up joining"));
      throw;
    }
  }

  void leave() override { job_->leave(membership_.rank); }

  std::unique_ptr<Engine> make_engine(const GroupIdentity& group, const ProgressCheck& check_progress) override {
    std::shared_ptr<InMemoryTransport> transport = job_->transport_of(group);
    while (group.id != whole_group && !job_->wait_until_all_have_asked(group.id, wait_slice)) check_progress();
    return make_in_memory_engine(std::move(transport), group.members.index_of(membership_.rank).value(),
                                 check_progress);
  }

  void connect(int peer) override {
    try {
      job_->connect(membership_.rank, peer);
    } catch (const Error& error) {
      fail(blame(ErrorCode::system, who(), fmt::format("cannot reach rank {} with a message: {}", peer, error.what())));
    }
  }

  void print(std::string_view text) override { config_.log.print(text); }

  Failure fail(const Failure& failure) noexcept override { return job_->fail(failure); }
  [[nodiscard]] std::optional<Failure> failure() const override { return job_->failure(); }

  // A thread has no link to break: unless the time is up, the peer has failed, left or disagreed.
  Failure diagnose(const wire::Symptom& symptom, const std::optional<Failure>& /*relayed_cause*/) noexcept override {
    const bool is_late = symptom.kind == wire::Symptom::Kind::call_timeout;
    for (Countdown patience(majority_wait); !failure(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      const bool is_final = is_late || patience.has_run_out();
      const std::vector<RankSnapshot> ranks = job_->snapshots(symptom.group);
      if (const std::optional<Failure> mismatch = find_any_mismatch(ranks, is_final)) return fail(*mismatch);
      if (is_late) return fail(explain_timeout(ranks, membership_.rank, symptom));
      if (is_final || symptom.message) return fail(explain_absence(symptom));
    }
    return failure().value();
  }

  void look_at_wait(bool is_stalled) override {
    const std::vector<RankSnapshot> ranks = job_->snapshots();
    if (const std::optional<Failure> mismatch = find_any_mismatch(ranks, is_stalled)) fail(*mismatch);
  }

 private:
  static std::optional<Failure> find_any_mismatch(std::span<const RankSnapshot> ranks, bool is_final) {
    if (is_final || !is_worth_waiting_for_more(ranks)) {
      if (std::optional<Failure> mismatch = find_mismatch(ranks)) return mismatch;
    }
    if (std::optional<Failure> mismatch = find_missing_sender(ranks)) return mismatch;
    const auto waits_on_device = [](const RankSnapshot& rank) {
      return rank.activity.device.is_waiting() || !rank.activity.groups.empty();
    };
    return is_final && std::ranges::any_of(ranks, waits_on_device) ? find_device_mismatch(ranks) : std::nullopt;
  }

  Failure explain_absence(const wire::Symptom& symptom) {
    const std::string self = describe(who());
    const std::string what =
        symptom.message
            ? fmt::format(
                  "left, and never {} the message of {} in {} by {}; every message needs a send and a receive "
                  "with the same group and tag",
                  symptom.message->call.kind == CallKind::send ? "received" : "sent", describe(symptom.message->call),
                  describe(symptom.message->group), self)
            : fmt::format("is not in the same call as {}; every rank must make the same calls in the same order", self);
    return blame(ErrorCode::mismatch, identify(symptom.peer), what, membership_.rank);
  }

  CallingThread caller_{*this, config_};
  InMemoryJob::Rank member_;
  std::shared_ptr<InMemoryJob> job_;
};

}  // namespace

std::unique_ptr<Backend> join_in_memory(const WorkerConfig& config, BackendOwner& owner) {
  return std::make_unique<InMemoryBackend>(config, owner, config.in_memory.rank, config.in_memory.world_size);
}

}  // namespace rallypoint::detail
