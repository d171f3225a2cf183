// How far one tracker goes. `scale_bench simulated` forms groups in memory and counts the messages;
// `scale_bench clients [N]` holds N real connections to a real tracker. A benchmark, not a test.
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>
#include <rallypoint/tracker.hpp>

#include <algorithm>
#include <cmath>
#include <deque>
#include <fstream>
#include <list>

#include "common/base/limits.hpp"
#include "common/net/connection.hpp"
#include "common/net/dial.hpp"
#include "common/protocol/frames.hpp"
#include "tracker/core/coordinator.hpp"
#include "worker/core/session.hpp"

namespace rallypoint::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr const char* bench_token = "a token for the benchmark";
/// A Session's id for its first.
constexpr ConnectionId only_connection = 1;

/// The real worker core, on one of many imagined hosts of eight.
Session make_session(int task, Instant now) {
  const std::string host = fmt::format("host{}", task / 8);
  return {{.token = bench_token, .task_ids = {{std::to_string(task), "task_id"}}},
          {.instance = std::to_string(task), .host = host, .host_id = host, .address = host + ":40000", .cpus = 8},
          [](auto /*questions*/) { return Activity{}; },
          now};
}

/// Lets a container build a Session in place, since one cannot move.
struct PlacedSession {
  explicit PlacedSession(int task) : session(make_session(task, {})) {}
  Session session;
};

void form_in_memory(int workers) {
  const Instant start = Clock::now();
  Coordinator tracker({.workers = workers, .token = bench_token, .min_workers = workers}, "");
  std::deque<PlacedSession> sessions;
  double messages = 0;
  double bytes = 0;
  const auto count = [&](const wire::Message& message) {
    ++messages;
    bytes += static_cast<double>(wire::encode(message).size());
  };
  const auto perform_actions = [&](ConnectionId id) {
    Session& session = sessions[id - 1].session;
    for (auto actions = session.take_actions(); !actions.empty(); actions = session.take_actions()) {
      for (const action::OfWorker& each : actions) {
        if (std::holds_alternative<action::Dial>(each)) session.on_connected(only_connection, {});
        if (std::holds_alternative<action::LinkUp>(each)) session.on_linked(0);
        if (const auto* send = std::get_if<action::Send>(&each)) {
          count(send->message);
          tracker.on_message(id, send->message, {});
        }
      }
    }
  };
  for (int task = 0; task < workers; ++task) {
    sessions.emplace_back(task);
    perform_actions(sessions.size());
  }
  for (auto orders = tracker.take_actions(); !orders.empty(); orders = tracker.take_actions()) {
    for (const action::OfTracker& each : orders) {
      const auto* send = std::get_if<action::Send>(&each);
      if (send == nullptr) continue;
      count(send->message);
      sessions[send->to - 1].session.on_message(only_connection, send->message, {});
      perform_actions(send->to);
    }
  }
  if (std::ranges::count(sessions, Session::Stage::running,
                         [](const PlacedSession& each) { return each.session.stage(); }) != workers)
    throw std::runtime_error("no group");
  fmt::print("| {} | {:.1f} | {:.0f} | {:.0f} | {:.1f} |\n", workers, messages / workers, bytes / workers,
             bytes / workers / std::log2(workers), Seconds(Clock::now() - start).count());
}

/// A worker without a data plane: it claims to have linked.
class LightClient {
 public:
  LightClient(EventLoop& loop, const Address& tracker, int task)
      : session_(make_session(task, Clock::now())),
        timer_(loop),
        dial_(loop, tracker, 60s, [this, &loop](Descriptor socket, const std::string& problem) {
          if (!socket) throw std::runtime_error(problem);
          connection_.emplace(loop, std::move(socket),
                              Connection::Handlers{[this](std::string_view bytes) { receive(bytes); },
                                                   [&loop](const std::string& /*reason*/) { loop.stop(); }});
          session_.on_connected(only_connection, Clock::now());
          perform_actions();
        }) {}

 private:
  void receive(std::string_view bytes) {
    while (const auto message = reader_.take(bytes, limits::frame_bytes))
      session_.on_message(only_connection, *message, Clock::now());
    if (session_.stage() == Session::Stage::linking) session_.on_linked(0);
    perform_actions();
  }

  void perform_actions() {
    for (const action::OfWorker& each : session_.take_actions()) {
      if (const auto* send = std::get_if<action::Send>(&each)) connection_->send(wire::encode(send->message));
    }
    timer_.after(std::min<Duration>(session_.next_deadline() - Clock::now(), 1min), [this] {
      session_.on_tick(Clock::now());
      perform_actions();
    });
  }

  Session session_;
  wire::FrameReader reader_;
  Timer timer_;
  std::optional<Connection> connection_;
  Dial dial_;
};

void run_clients(const Address& tracker, int first, int last) {
  EventLoop loop(Logger{});
  std::list<LightClient> clients;
  for (int task = first; task < last; ++task) clients.emplace_back(loop, tracker, task);
  Timer limit(loop);
  limit.after(3min, [&] { loop.stop(); });
  loop.run_here();
}

long kibibytes_in_status(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) continue;
  long size = 0;
  status >> size;
  return size;
}

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

void hold_clients(int workers) {
  constexpr int processes = 8;
  constexpr Seconds hold_time = 35s;  // Longer than heartbeat_timeout, so clients that were not heard would be lost.
  const long memory_before = kibibytes_in_status("VmRSS:");
  TrackerSettings settings;
  settings.workers = workers;
  settings.host = "127.0.0.1";
  settings.token = bench_token;
  Tracker tracker(settings);
  const std::string address = tracker.address();
  for (int child = 0; child < processes; ++child) {
    if (fork() != 0) continue;
    run_clients(parse_address(address, "tracker"), workers * child / processes, workers * (child + 1) / processes);
    _exit(0);
  }
  // A status of this size would dwarf what is measured, so it is asked for only afterwards.
  if (tracker.wait(10s)) throw std::runtime_error("the job ended");
  const double cpu_to_admit = cpu_seconds();
  if (tracker.wait(hold_time)) throw std::runtime_error("the job ended");
  const double cpu_to_hold = cpu_seconds() - cpu_to_admit;
  const long memory = kibibytes_in_status("VmHWM:") - memory_before;
  if (tracker.status().find(R"("phase":"running")") == std::string::npos) throw std::runtime_error("no group");
  fmt::print(
      "| Real clients | CPU seconds, first 10 s | Share of a core, next 35 s | Peak KiB each |\n|--:|--:|--:|--:|\n");
  fmt::print("| {} | {:.1f} | {:.2f} | {:.1f} |\n", workers, cpu_to_admit, cpu_to_hold / hold_time.count(),
             static_cast<double>(memory) / workers);
  tracker.stop();
  while (wait(nullptr) > 0) continue;
}

}  // namespace
}  // namespace rallypoint::detail

int main(int argc, char** argv) try {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  if (mode == "clients") {
    rallypoint::detail::hold_clients(argc > 2 ? std::stoi(argv[2]) : 16000);
  } else if (mode == "simulated") {
    fmt::print(
        "| Simulated workers | Messages each | Bytes each | Bytes ÷ (N log₂ N) | Seconds |\n|--:|--:|--:|--:|--:|\n");
    for (const int workers : {128, 1024, 16384, 131072}) rallypoint::detail::form_in_memory(workers);
  } else {
    throw std::runtime_error("usage: scale_bench simulated | clients [N]");
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
