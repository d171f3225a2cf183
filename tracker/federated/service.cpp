#include "tracker/server/service.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/federated/loader.hpp"
#include "tracker/federated/coordinator.hpp"
#include "tracker/federated/grpc_acceptor.hpp"
#include "tracker/server/port_demux.hpp"

namespace rallypoint::detail {
namespace federated {
namespace {

constexpr std::chrono::milliseconds tick_period{50};
constexpr std::chrono::seconds shutdown_wait{1};
/// A stock client hears a verdict only in its next call, and once the server has gone it would wait for ever.
constexpr std::chrono::seconds stock_shutdown_wait{10};

/// Feeds a Coordinator with calls from gRPC's threads, and with time and connections from an event loop.
class FederatedService final : public Service {
 public:
  FederatedService(const TrackerConfig& config, OnVerdict on_verdict)
      : coordinator_(config, std::move(on_verdict)), loop_(config.log), timer_(loop_) {
    clock_.will_look_within(tick_period);
    server_ = serve(server_options(config), config.log);
    acceptor_.emplace(loop_, config, *server_);
    if (config.federated.status_port) open_status_port(config, *config.federated.status_port);
    timer_.every(tick_period, [this] { tick(); });
    tick();
    loop_.start();
  }

  ~FederatedService() override {
    if (server_) stop({ErrorCode::cancelled, "the federated server was stopped"});
  }

  [[nodiscard]] Address address() const override { return acceptor_->address(); }

  [[nodiscard]] std::optional<Address> status_address() const override {
    return status_port_ ? std::optional(status_port_->address()) : std::nullopt;
  }

  [[nodiscard]] JobStatus status() override {
    const std::lock_guard lock(mutex_);
    return coordinator_.status(clock_.now());
  }

  void report_exit(std::string_view task_id, std::string_view how) override {
    update([&](Instant /*now*/) { coordinator_.on_exit(task_id, how); });
  }

  JobStatus stop(const Failure& cancellation) override {
    const bool had_failed = status().failure.has_value();
    update([&](Instant now) {
      look_at_connections(now);
      coordinator_.fail(cancellation);
    });
    std::unique_lock lock(mutex_);
    const auto limit = had_failed && coordinator_.serves_stock_clients() ? stock_shutdown_wait : shutdown_wait;
    updated_.wait_for(lock, limit, [this] { return coordinator_.has_told_everyone(); });
    lock.unlock();
    loop_.stop();
    server_.reset();
    acceptor_.reset();
    status_port_.reset();
    return status();
  }

 private:
  rpc::ServerOptions server_options(const TrackerConfig& config) {
    rpc::ServerOptions options;
    if (const FederatedServerConfig& files = config.federated; !files.plaintext) {
      options.tls = rpc::TlsFiles{{"server_cert_path", files.server_cert_path},
                                  {"server_key_path", files.server_key_path},
                                  {"client_cert_path", files.client_cert_path}};
    }
    options.max_message_bytes = max_message_bytes;
    // Ours add a heartbeat and an abort to their rounds. Stock clients in one process may share a connection.
    options.calls_per_connection = std::max(config.workers, static_cast<int>(max_rounds_in_flight)) + 4;
    options.ping_period = coordinator_.heartbeat_period();
    options.threads =
        std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, std::min(config.workers, 16));
    options.on_begin = [this](const rpc::Origin& origin) { acceptor_->begin_request(origin.peer); };
    options.on_call = std::bind_front(&FederatedService::on_call, this);
    return options;
  }

  void open_status_port(TrackerConfig config, int port) {
    config.port = port;
    if (config.advertise) config.advertise->ports = {};
    status_port_.emplace(
        loop_, config, [this] { return status(); },
        ConnectionTable::Handlers{[this](ConnectionId id, std::string_view) { status_port_->close(id); },
                                  [](ConnectionId, const std::string&) {}});
  }

  void on_call(const rpc::Origin& origin, rpc::Message message, const rpc::Respond& respond) {
    bool is_connected = false;
    // Under the lock, so that no rank goes to a connection whose closing has been dealt with.
    update([&](Instant now) {
      const std::optional<Address> connection = acceptor_->end_request(origin.peer);
      is_connected = connection.has_value();
      if (!is_connected) return;
      coordinator_.on_call({*connection, origin.names}, std::move(message), respond, now);
      if (coordinator_.holds_rank(*connection)) acceptor_->keep(*connection);
    });
    if (!is_connected) respond({.status = rpc::Answer::Status::failed, .reason = "the connection has closed"});
  }

  void tick() {
    update([this](Instant now) {
      look_at_connections(now);
      coordinator_.on_tick(now);
    });
  }

  void look_at_connections(Instant now) {
    const GrpcAcceptor::Changes changes = acceptor_->look();
    for (const Address& connection : changes.heard) coordinator_.on_heard(connection, now);
    for (const Address& connection : changes.unobserved) coordinator_.on_unobserved(connection, now);
    for (const Address& connection : changes.closed) coordinator_.on_closed(connection, now);
  }

  template <class Event>
  void update(const Event& event) {
    std::unique_lock lock(mutex_);
    event(clock_.now());
    const Coordinator::Actions work = coordinator_.take_actions();
    lock.unlock();
    for (const auto& task : work) task();
    updated_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable updated_;
  Coordinator coordinator_;
  AwakeClock clock_;
  EventLoop loop_;
  Timer timer_;
  std::optional<PortDemux> status_port_;
  std::optional<GrpcAcceptor> acceptor_;
  std::unique_ptr<rpc::Server> server_;
};

}  // namespace
}  // namespace federated

std::unique_ptr<Service> serve_federated(const TrackerConfig& config, OnVerdict on_verdict) {
  return std::make_unique<federated::FederatedService>(config, std::move(on_verdict));
}

}  // namespace rallypoint::detail
