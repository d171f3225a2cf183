#include "worker/control/control_line.hpp"

#include <fmt/core.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/limits.hpp"
#include "common/base/overloaded.hpp"
#include "common/base/secrets.hpp"
#include "common/net/interfaces.hpp"

namespace rallypoint {
namespace {

// Also the most of a suspension that can be mistaken for running time.
constexpr std::chrono::milliseconds longest_sleep{500};

wire::Join describe_this_process() {
  return {.instance = random_id(),
          .host = host_name(),
          .host_id = host_id(),
          .pid = getpid(),
          .cpus = cpu_allowance(),
          .first_cpu = first_cpu()};
}

bool has_spare_descriptors(std::size_t count) {
  std::vector<Descriptor> spares;
  while (spares.size() < count) {
    if (!spares.emplace_back(Descriptor::open([] { return eventfd(0, EFD_CLOEXEC); }))) return false;
  }
  return true;
}

Address address_for_peers(const WorkerConfig& config, Address listening, const std::string& routed_host) {
  if (listening.host == "0.0.0.0" || listening.host == "::") listening.host = routed_host;
  if (!config.advertise) return listening;
  const PortRange outside = config.advertise->ports;
  if (outside.first == 0) return {config.advertise->host, listening.port};
  const int offset = outside.first == outside.last ? 0 : listening.port - config.ports.first;
  return {config.advertise->host, outside.first + offset};
}

}  // namespace

ControlLine::ControlLine(const WorkerConfig& config, std::function<Activity()> activity,
                         std::function<void()> interrupt)
    : config_(config),
      interrupt_(std::move(interrupt)),
      loop_(config.log),
      session_(config, describe_this_process(), std::move(activity), clock_.now()),
      timer_(loop_) {
  // Now, so that a wrong `host` is reported before anything is sent.
  if (!config_.host.empty()) listener_ = listen_on(choose_address(config_.host), config_.ports, "ports");
  loop_.post([this] { run_errands(); });
  loop_.start();
}

ControlLine::~ControlLine() {
  // The last errands may be the last words to the tracker.
  flush();
  loop_.stop();
}

void ControlLine::flush() {
  loop_.call([this] { run_errands(); });
}

void ControlLine::apply(const Command& command) {
  const std::lock_guard lock(mutex_);
  const auto progress = [this] {
    // Nobody waits for linking to begin, and a needless wake-up is dear on a host with a thousand workers.
    const Session::Stage stage =
        session_.stage() == Session::Stage::linking ? Session::Stage::joining : session_.stage();
    return std::tuple(stage, session_.can_rejoin(), session_.has_finished(), session_.nccl_id().has_value());
  };
  const auto before = progress();
  command(session_, clock_.now());
  has_failed_.store(session_.failure().has_value(), std::memory_order_release);
  if (progress() != before) changed_.notify_all();
}

void ControlLine::tell(const Command& command) {
  apply(command);
  loop_.post([this] { run_errands(); });
}

void ControlLine::handle(const Command& command) {
  apply(command);
  run_errands();
}

bool ControlLine::await(const Query& query, Duration limit) const {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, limit, [&] { return query(session_); });
}

std::optional<Failure> ControlLine::locked_failure() const {
  const std::lock_guard lock(mutex_);
  return session_.failure();
}

void ControlLine::tick() {
  next_tick_.reset();
  if (const auto tracker = tracker_) tracker->connection->read_now();
  handle([](Session& session, Instant now) { session.on_tick(now); });
}

void ControlLine::run_errands() {
  std::unique_lock lock(mutex_);
  const std::vector<errand::Any> errands = session_.take_errands();
  const Instant now = clock_.now();
  const Duration sleep = std::clamp<Duration>(session_.next_deadline() - now, {}, longest_sleep);
  clock_.will_look_within(sleep);
  lock.unlock();

  if (!next_tick_ || now + sleep < *next_tick_) {
    next_tick_ = now + sleep;
    timer_.after(sleep, [this] { tick(); });
  }
  for (const errand::Any& each : errands) {
    std::visit(Overloaded{
                   [&](const errand::Dial&) { dial(); },
                   [&](const errand::HangUp&) {
                     dial_.reset();
                     tracker_.reset();
                   },
                   [&](const errand::Send& errand) { send(errand.message); },
                   [&](const errand::SendAnyway& errand) {
                     const auto& last = tracker_ && tracker_->is_welcomed ? tracker_ : parked_;
                     if (last) last->connection->send(wire::encode(errand.message));
                   },
                   [&](const errand::LinkUp& errand) { link_up(errand); },
                   [&](const errand::Interrupt&) {
                     linker_.reset();
                     interrupt_();
                   },
                   [&](const errand::Log& log) { config_.log.write(log.level, log.text); },
                   [&](const errand::Print& print) { config_.log.print(print.text); },
               },
               each);
  }
}

void ControlLine::send(const wire::Message& message) {
  if (!tracker_) return;
  // Output that a slow tracker has not taken must not cost the connection.
  const auto* print = std::get_if<wire::Print>(&message);
  if (print != nullptr && tracker_->connection->backlog() > limits::queued_output_bytes / 8)
    return config_.log.print(print->text);
  tracker_->connection->send(wire::encode(message));
}

void ControlLine::dial() {
  if (tracker_) parked_ = std::move(tracker_);
  dial_.emplace(loop_, config_.tracker, limits::handshake_time, [this](Descriptor socket, const std::string& problem) {
    if (socket) return on_connected(std::move(socket));
    handle([&](Session& session, Instant now) {
      if (session.stage() == Session::Stage::joining && !has_spare_descriptors(1)) {
        session.abort({ErrorCode::system, "cannot connect to the tracker: " + system_message(EMFILE)}, now);
      }
      session.on_disconnected(problem, now);
    });
  });
}

void ControlLine::on_connected(Descriptor socket) {
  tracker_ = std::make_shared<TrackerConnection>();
  const std::weak_ptr<TrackerConnection> source = tracker_;
  tracker_->connection.emplace(
      loop_, std::move(socket),
      Connection::Handlers{[this, source](std::string_view bytes) { on_data(source.lock(), bytes); },
                           [this, source](const std::string& reason) { on_close(*source.lock(), reason); }});
  handle([](Session& session, Instant now) { session.on_connected(now); });
}

void ControlLine::on_data(const std::shared_ptr<TrackerConnection>& source, std::string_view bytes) {
  while (source == tracker_ || source == parked_) {
    std::optional<wire::Message> message;
    try {
      message = source->reader.take(bytes, source->is_welcomed ? limits::frame_bytes : limits::handshake_frame_bytes);
    } catch (const Error& error) {
      return on_close(*source,
                      fmt::format("what answers is no Rallypoint tracker with protocol=native: {}", error.what()));
    }
    if (!message) return;
    if (source == tracker_) {
      on_message(*message);
    } else if (const auto* failed = std::get_if<wire::Failed>(&*message)) {
      handle([&](Session& session, Instant /*now*/) { session.on_verdict(*failed); });
    }
  }
}

void ControlLine::on_message(const wire::Message& message) {
  if (const auto* challenge = std::get_if<wire::Challenge>(&message)) listen(*challenge);
  if (std::holds_alternative<wire::Welcome>(message)) tracker_->is_welcomed = true;
  handle([&](Session& session, Instant now) { session.on_message(message, now); });
  if (std::holds_alternative<wire::Welcome>(message)) parked_.reset();
}

void ControlLine::on_close(const TrackerConnection& source, const std::string& reason) {
  if (&source == parked_.get()) return parked_.reset();
  tracker_.reset();
  handle([&](Session& session, Instant now) { session.on_disconnected(reason, now); });
}

void ControlLine::listen(const wire::Challenge& challenge) {
  try {
    std::string host = local_address(tracker_->connection->socket()).host;
    const auto is_outward = [&](const Interface& interface) { return interface.address == challenge.outward; };
    if (is_loopback(host) && !challenge.outward.empty() && std::ranges::any_of(list_interfaces(), is_outward)) {
      host = challenge.outward;
    }
    if (!listener_) listener_ = listen_on(host, config_.ports, "ports");
    const std::string address = to_string(address_for_peers(config_, local_address(listener_), host));
    apply([&](Session& session, Instant /*now*/) { session.set_address(address); });
  } catch (const Error& error) {
    apply([&](Session& session, Instant now) { session.abort(to_failure(error), now); });
  }
}

void ControlLine::link_up(const errand::LinkUp& errand) {
  const int generation = errand.assignment.generation;
  const auto on_linked = [this, generation](std::vector<PeerSocket> links) {
    tell([&](Session& session, Instant /*now*/) {
      links_ = std::move(links);
      session.on_linked(generation);
    });
    loop_.post([this, generation] {
      if (linker_generation_ == generation) linker_.reset();
    });
  };
  const auto on_unreachable = [this](int peer, const std::string& problem) {
    tell([&](Session& session, Instant now) {
      const wire::Trouble trouble{.kind = wire::Trouble::Kind::unreachable, .peer = peer, .detail = problem};
      session.complain(trouble, session.guess_at(trouble), now);
    });
  };
  // Running out halfway would look like a fault of the network.
  if (const std::size_t links = errand.assignment.peers.size(); !has_spare_descriptors(links)) {
    return tell([&](Session& session, Instant now) {
      const std::string what = fmt::format("cannot open its {} links: {}", links, system_message(EMFILE));
      session.abort(blame(ErrorCode::system, session.who(), what), now);
    });
  }
  linker_generation_ = generation;
  linker_.emplace(loop_, listener_, config_.token, errand.terms, errand.assignment, config_.log,
                  Linker::Handlers{on_linked, on_unreachable});
}

}  // namespace rallypoint
