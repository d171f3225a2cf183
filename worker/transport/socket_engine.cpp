#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <deque>
#include <numeric>
#include <utility>

#include "worker/algorithms/hierarchy.hpp"
#include "worker/transport/cause_codec.hpp"
#include "worker/transport/engine.hpp"
#include "worker/transport/shm/host_memory.hpp"
#include "worker/transport/shm/shm_team.hpp"
#include "worker/transport/tcp/tcp_team.hpp"

namespace rallypoint::detail {
namespace {

/// How long a clean close waits for room in full sockets.
constexpr std::chrono::seconds goodbye_time{1};

class SocketEngine final : public Engine {
 public:
  SocketEngine(const Placement& placement, std::vector<PeerSocket> sockets, ProgressCheck check_progress, Logger log)
      : placement_(placement),
        check_progress_(std::move(check_progress)),
        log_(log),
        context_{.rank = placement.rank, .waiter = Waiter([this] { check_progress_and_links(); })},
        wake_fd_(Descriptor::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {
    if (!wake_fd_) raise_system("cannot create an eventfd", errno);
    for (PeerSocket& socket : sockets) links_.emplace_back(std::move(socket));
  }

  void start() override {
    context_.begin_call(Call{});
    std::vector<Level> levels = local_levels();
    if (placement_.hosts.shape.size > 1 && placement_.local.member == 0) {
      levels.push_back({.team = tcp_team(placement_.hosts), .is_top = true});
    }
    hierarchy_ = std::make_unique<Hierarchy>(placement_, std::move(levels));
  }

  void perform(const Request& request) override {
    context_.begin_call(request.call);
    hierarchy_->perform(request);
  }

  void close(const std::optional<Failure>& cause) noexcept override {
    if (std::exchange(closed_, true)) return;
    if (shm_teams_) shm_teams_->leave(cause);
    const std::string encoded_cause = cause ? encode_cause(*cause) : "";
    const Instant deadline = std::chrono::steady_clock::now() + goodbye_time;
    for (Link& link : links_) {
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
    eventfd_write(wake_fd_.get(), 1);
    if (is_sharing_) shm_teams_->wake_all();
  }

  void add_traffic(Activity& activity) const override {
    context_.add_traffic(activity);
    activity.links.clear();
    for (const Link& link : links_) {
      const LinkTraffic& traffic = activity.links.emplace_back(link.traffic());
      activity.bytes_sent += traffic.sent;
      activity.bytes_received += traffic.received;
    }
  }

 private:
  std::unique_ptr<Team> tcp_team(const TeamSlot& slot) {
    std::vector<Link*> links;
    for (const int rank : slot.neighbour_ranks) {
      const auto link = std::ranges::find(links_, rank, &Link::rank);
      if (link == links_.end()) raise({.message = fmt::format("the tracker gave no address for rank {}", rank)});
      links.push_back(&*link);
    }
    return make_tcp_team(slot, std::move(links), context_, wake_fd_.get());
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
    hang_ups_.clear();
    for (const Link& link : links_) hang_ups_.push_back({link.has_said_goodbye() ? -1 : link.socket(), POLLRDHUP, 0});
    if (poll(hang_ups_.data(), hang_ups_.size(), 0) <= 0) return;
    for (std::size_t i = 0; i < links_.size(); ++i) {
      if (hang_ups_[i].revents != 0) links_[i].check_departure();
    }
  }

  Placement placement_;
  ProgressCheck check_progress_;
  Logger log_;
  CallContext context_;
  Descriptor wake_fd_;
  std::deque<Link> links_;
  std::vector<pollfd> hang_ups_;
  Mapping memory_;
  std::unique_ptr<ShmTeams> shm_teams_;
  /// Tells other threads that `shm_teams_` is set.
  std::atomic<bool> is_sharing_{};
  std::unique_ptr<Hierarchy> hierarchy_;
  bool closed_ = false;
};

}  // namespace

std::unique_ptr<Engine> make_socket_engine(const Placement& placement, std::vector<PeerSocket> sockets,
                                           ProgressCheck check_progress, Logger log) {
  return std::make_unique<SocketEngine>(placement, std::move(sockets), std::move(check_progress), log);
}

}  // namespace rallypoint::detail
