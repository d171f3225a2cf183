#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "worker/algorithms/choice.hpp"
#include "worker/algorithms/hierarchy.hpp"
#include "worker/transport/cause_codec.hpp"
#include "worker/transport/engine.hpp"
#include "worker/transport/shm/host_memory.hpp"
#include "worker/transport/shm/shm_team.hpp"
#include "worker/transport/tcp/tcp_shuffler.hpp"
#include "worker/transport/tcp/tcp_team.hpp"

namespace rallypoint::detail {
namespace {

/// How long a clean close waits for room in full sockets.
constexpr std::chrono::seconds goodbye_time{1};

// Clouds cap a flow at a quarter of the link or less. Rails are flows too, but some calls use only the first.
int count_streams(const StreamSupply& supply, const Placement& placement) {
  const int wanted = placement.rails > 1 ? 4 : 8;
  return supply.count.value_or((wanted + supply.interfaces - 1) / supply.interfaces * supply.interfaces);
}

class SocketEngine final : public Engine {
 public:
  SocketEngine(const Placement& placement, std::vector<PeerSocket> sockets, MakeLinks make_links,
               const StreamSupply& streams, ProgressCheck check_progress, Logger log)
      : placement_(placement),
        make_links_(std::move(make_links)),
        check_progress_(std::move(check_progress)),
        log_(log),
        context_{.rank = placement.rank, .waiter = Waiter([this] { check_progress_and_links(); })} {
    for (PeerSocket& socket : sockets) links_.emplace_back(std::move(socket), placement_.local.shape.oversubscribed());
    for (Link* link : first_links(placement.hosts))
      link->allow_streams(count_streams(streams, placement), streams.take);
  }

  void start() override {
    context_.begin_call(Call{});
    std::vector<Level> levels = local_levels();
    std::unique_ptr<Shuffler> shuffler = shm_teams_ ? shm_teams_->take_shuffler() : nullptr;
    is_all_in_memory_ = shuffler != nullptr;
    if (!shuffler) {
      ShuffleSupport support{[this](std::span<const int> ranks) { return links_to(ranks); },
                             [this] { return hierarchy_->positions(); }};
      shuffler = make_tcp_shuffler(placement_, std::move(support), context_, bell_);
    }
    hierarchy_ = std::make_unique<Hierarchy>(placement_, std::move(levels),
                                             placement_.is_on_a_rail() ? tcp_team(placement_.hosts) : nullptr,
                                             std::move(shuffler));
  }

  void perform(const Operation& operation) override {
    context_.begin_call(operation.call, operation.may_spin);
    hierarchy_->perform(operation);
    if (!is_all_in_memory_) std::ranges::for_each(links_, &Link::end_call);
  }

  [[nodiscard]] std::size_t packing_bytes() const override {
    return placement_.hosts.shape.size > 1 ? window_between_hosts(placement_.world_size) : Engine::packing_bytes();
  }

  void check_links() override {
    hang_ups_.clear();
    for (const Link& link : links_) hang_ups_.push_back({link.has_said_goodbye() ? -1 : link.socket(), POLLRDHUP, 0});
    if (poll(hang_ups_.data(), hang_ups_.size(), 0) <= 0) return;
    for (std::size_t i = 0; i < links_.size(); ++i) {
      if (hang_ups_[i].revents != 0) links_[i].check_departure();
    }
  }

  void close(const std::optional<Failure>& cause) noexcept override {
    if (std::exchange(closed_, true)) return;
    if (shm_teams_) shm_teams_->leave(cause);
    const std::string encoded_cause = cause ? encode_cause(*cause) : "";
    const Instant deadline = std::chrono::steady_clock::now() + goodbye_time;
    for (Link& link : links_) {
      link.end_call();
      if (cause) {
        link.pass_on(encoded_cause);
      } else {
        link.say_goodbye(deadline);
      }
      link.close();
    }
  }

  void interrupt() noexcept override {
    context_.waiter.interrupt();
    bell_.ring();
    if (is_sharing_) shm_teams_->wake_all();
  }

  void add_traffic(Activity& activity) const override {
    context_.add_traffic(activity);
    const std::lock_guard lock(links_mutex_);
    for (const Link& link : links_) link.add_bytes(activity);
  }

  [[nodiscard]] std::vector<LinkTraffic> links() const override {
    const std::lock_guard lock(links_mutex_);
    std::vector<LinkTraffic> traffic;
    traffic.reserve(links_.size());
    for (const Link& link : links_) traffic.push_back(link.traffic());
    return traffic;
  }

 private:
  std::vector<Link*> links_to(std::span<const int> ranks) {
    std::map<int, Link*> by_rank;
    for (Link& link : links_) by_rank[link.rank()] = &link;
    std::vector<int> missing;
    std::ranges::copy_if(ranks, std::back_inserter(missing), [&](int rank) { return !by_rank.contains(rank); });
    for (PeerSocket& socket : missing.empty() ? std::vector<PeerSocket>{} : make_links_(missing)) {
      const std::lock_guard lock(links_mutex_);
      Link& link = links_.emplace_back(std::move(socket), placement_.local.shape.oversubscribed());
      by_rank[link.rank()] = &link;
    }
    std::vector<Link*> links;
    for (const int rank : ranks) links.push_back(by_rank.at(rank));
    return links;
  }

  std::vector<Link*> first_links(const TeamSlot& slot) {
    std::vector<Link*> links;
    for (const int rank : slot.neighbour_ranks) {
      const auto link = std::ranges::find(links_, rank, &Link::rank);
      if (link == links_.end()) raise({.message = fmt::format("the tracker gave no address for rank {}", rank)});
      links.push_back(&*link);
    }
    return links;
  }

  std::unique_ptr<Team> tcp_team(const TeamSlot& slot) {
    return make_tcp_team(slot, first_links(slot), context_, bell_);
  }

  std::vector<Level> local_levels() {
    const int size = placement_.local_world_size;
    std::vector<Level> levels;
    if (size == 1) return levels;
    std::unique_ptr<Team> host = tcp_team(placement_.local);
    if (placement_.shared_memory) {
      memory_ = share_host_memory(*host, placement_.local.member == 0, ShmTeams::bytes_for(size), log_);
    }
    if (memory_) {
      log_.debug(fmt::format("sharing memory with the {} ranks of this host", size));
      shm_teams_ = std::make_unique<ShmTeams>(memory_.get(), placement_, context_);
      is_sharing_ = true;
      return shm_teams_->take_levels();
    }
    std::vector<int> starts(size + 1);
    std::iota(starts.begin(), starts.end(), placement_.position - placement_.local.member);
    levels.push_back({.team = std::move(host), .starts = std::move(starts), .is_top = size == placement_.world_size});
    return levels;
  }

  // The tracker may be dead, and then only the links can tell of a failure, also those that this call does not use.
  void check_progress_and_links() {
    check_progress_();
    check_links();
  }

  Placement placement_;
  MakeLinks make_links_;
  ProgressCheck check_progress_;
  Logger log_;
  CallContext context_;
  Bell bell_;
  /// Only the thread that is in a call adds links, so it reads without the lock.
  mutable std::mutex links_mutex_;
  std::deque<Link> links_;
  std::vector<pollfd> hang_ups_;
  Mapping memory_;
  std::unique_ptr<ShmTeams> shm_teams_;
  /// Tells other threads that `shm_teams_` is set.
  std::atomic<bool> is_sharing_{};
  std::unique_ptr<Hierarchy> hierarchy_;
  bool is_all_in_memory_ = false;
  bool closed_ = false;
};

}  // namespace

std::unique_ptr<Engine> make_socket_engine(const Placement& placement, std::vector<PeerSocket> sockets,
                                           MakeLinks make_links, const StreamSupply& streams,
                                           ProgressCheck check_progress, Logger log) {
  return std::make_unique<SocketEngine>(placement, std::move(sockets), std::move(make_links), streams,
                                        std::move(check_progress), log);
}

}  // namespace rallypoint::detail
