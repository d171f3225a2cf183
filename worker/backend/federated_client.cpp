#include "worker/backend/federated_client.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/base/threads.hpp"
#include "common/federated/loader.hpp"
#include "worker/backend/federated_dial_problems.hpp"
#include "worker/core/back_off.hpp"

namespace rallypoint::detail::federated {
namespace {

using namespace std::chrono_literals;
using Status = rpc::Answer::Status;

/// How long a party waits for the server to name the first cause, before it settles for what it saw itself.
constexpr Duration verdict_wait = 2s;
/// A server that rejects a party's credentials just hangs up. So does a proxy whose server is down, and there
/// `retry` says how long to go on.
constexpr int hang_ups_believed = 5;

rpc::Options rpc_options(const FederatedConfig& config) {
  rpc::Options options{.max_message_bytes = max_message_bytes, .may_use_proxy = !is_local_server(config)};
  if (config.plaintext) return options;
  options.tls = rpc::TlsFiles{{"federated_client_cert_path", config.client_cert_path},
                              {"federated_client_key_path", config.client_key_path},
                              {"federated_server_cert_path", config.server_cert_path}};
  return options;
}

}  // namespace

FederatedClient::FederatedClient(const CallingThread& caller)
    : caller_(caller),
      config_(caller.config),
      self_(caller.backend.who()),
      address_(to_string(config_.federated.server)) {}

FederatedClient::~FederatedClient() {
  leaving_ = true;
  if (heartbeats_.joinable()) heartbeats_.join();
}

void FederatedClient::join() {
  Countdown joining(config_.join_timeout);
  const ServerReply welcome = get_admitted(joining);
  heartbeat_timeout_ = welcome.heartbeat_timeout;
  formed_ = welcome.formed;
  admitted_ = true;
  heartbeats_ = start_thread([this] { send_heartbeats(); });
  const auto has_formed = [this] {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, wait_slice, [this] { return formed_ || cause_; }) && formed_;
  };
  if (!caller_.wait(joining, has_formed)) time_out(joining.limit());
}

ServerReply FederatedClient::get_admitted(Countdown& joining) {
  int hang_ups = 0;
  for (int attempt = 1;; ++attempt) {
    const rpc::Answer answer = try_to_join(joining);
    if (answer.status == Status::failed) raise(explain(answer));
    if (answer.status == Status::ok) return parse_server_reply(*answer.payload).value_or(ServerReply{});
    hang_ups = hung_up(answer) ? hang_ups + 1 : 0;
    const bool is_last = (config_.retry && attempt >= *config_.retry) || joining.has_run_out();
    const bool keeps_hanging_up = is_last ? hang_ups > 0 : !config_.retry && hang_ups >= hang_ups_believed;
    if (const auto problem = lasting_problem(config_.federated, answer, keeps_hanging_up)) {
      throw Error(ErrorCode::refused, fmt::format("the federated server at {} {}", address_, *problem));
    }
    if (!is_last) {
      config_.log.debug(fmt::format("no answer from {} ({}); trying again", address_, answer.reason));
      pause(back_off(attempt + 2, 2s, mix(getpid(), config_.federated.rank)), joining);
    }
    if (is_last || joining.has_run_out()) {
      throw Error(joining.has_run_out() ? ErrorCode::timeout : ErrorCode::tracker_lost,
                  fmt::format("could not reach the federated server at {} in {} attempts ({}); check that it runs and "
                              "that federated_server_address is right, or raise join_timeout or retry{}",
                              address_, attempt, printable(answer.reason), proxy_advice(config_.federated)));
    }
  }
}

void FederatedClient::pause(Duration length, Countdown& joining) {
  for (Countdown rest(length); !rest.has_run_out() && caller_.may_wait_longer(joining);) {
    std::this_thread::sleep_for(wait_slice / 2);
  }
}

rpc::Answer FederatedClient::try_to_join(Countdown& joining) {
  // A new channel resolves the name again, and has no back-off of its own to sit out.
  client_ = dial(address_, rpc_options(config_.federated), config_.log);
  const auto call = start(rpc::Method::join, {.version = protocol_version,
                                              .world_size = config_.federated.world_size,
                                              .host = self_.host,
                                              .pid = getpid(),
                                              .release = std::string(version())});
  std::optional<rpc::Answer> answer;
  if (caller_.wait(joining, [&] { return (answer = call->wait(wait_slice)).has_value(); })) return *answer;
  return {.status = Status::unreachable, .reason = "no answer"};
}

void FederatedClient::send_heartbeats() noexcept try {
  for (bool formed = false; !leaving_;) {
    const auto call = start(rpc::Method::heartbeat, {.formed = formed});
    std::optional<rpc::Answer> answer;
    for (Countdown silence(heartbeat_timeout_); !answer && !silence.has_run_out() && !leaving_;) {
      answer = call->wait(wait_slice);
    }
    if (leaving_) return;
    if (!answer || answer->status != Status::ok) {
      settle(answer ? explain(*answer) : lost_server("no answer for " + describe(heartbeat_timeout_)));
      return;
    }
    formed = parse_server_reply(*answer->payload).value_or(ServerReply{}).formed;
    const std::lock_guard lock(mutex_);
    formed_ = formed;
    changed_.notify_all();
  }
} catch (const std::exception& error) {
  settle(blame(ErrorCode::system, self_, fmt::format("could not send a heartbeat: {}", error.what())));
}

std::unique_ptr<rpc::PendingCall> FederatedClient::start(rpc::Message message) {
  message.rank = config_.federated.rank;
  return client_->start(std::move(message));
}

std::unique_ptr<rpc::PendingCall> FederatedClient::start(rpc::Method method, const RequestDetails& details) {
  return start({.method = method, .details = to_text(details)});
}

std::shared_ptr<const std::string> FederatedClient::await(rpc::PendingCall& call, Countdown& countdown) {
  std::optional<rpc::Answer> answer;
  while (!(answer = call.wait(wait_slice))) check_progress(countdown);
  if (answer->status == Status::ok) return answer->payload;
  if (answer->details.empty()) {
    // A server that has stopped may have told the other thread why.
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, verdict_wait, [this] { return cause_.has_value(); });
  }
  const Failure cause = explain(*answer);
  raise(answer->details.empty() ? fail({.failure = cause}, cause) : settle(cause));
}

void FederatedClient::check_progress(Countdown& countdown) {
  if (!caller_.may_wait_longer(countdown)) time_out(countdown.limit());
}

void FederatedClient::time_out(Duration limit) {
  raise(fail({.waited = limit},
             blame(ErrorCode::timeout, self_,
                   fmt::format("had no answer from the federated server at {} for {}; check it and the network",
                               address_, describe(limit)))));
}

void FederatedClient::print(std::string_view text) {
  caller_.backend.raise_if_failed();
  // The server answers late while its log's reader is far behind. If it is gone, the heartbeats find that out.
  Countdown countdown(forever);
  await(*start(rpc::Method::print, {.text = shortened(text, limits::message_bytes)}), countdown);
}

void FederatedClient::leave() {
  caller_.backend.raise_if_failed();
  leaving_ = true;
  const auto call = start(rpc::Method::leave, {});
  std::optional<rpc::Answer> answer;
  for (Countdown silence(std::min(heartbeat_timeout_, config_.timeout)); !answer && !silence.has_run_out();) {
    answer = call->wait(wait_slice);
  }
  if (answer && !answer->details.empty()) raise(settle(explain(*answer)));
  // This party's results are complete whether or not the server hears of it.
  if (!answer || answer->status != Status::ok) {
    config_.log.warning(fmt::format("left without telling the federated server at {}, which did not answer", address_));
  }
}

Failure FederatedClient::fail(const RequestDetails& report, const Failure& if_unanswered) noexcept try {
  if (const std::optional<Failure> cause = failure()) return *cause;
  if (!admitted_) return if_unanswered;
  const std::optional<rpc::Answer> answer = start(rpc::Method::fail, report)->wait(verdict_wait);
  return settle(answer && !answer->details.empty() ? explain(*answer) : if_unanswered);
} catch (const std::exception&) {
  return settle(if_unanswered);
}

std::optional<Failure> FederatedClient::failure() const {
  const std::lock_guard lock(mutex_);
  return cause_;
}

Failure FederatedClient::explain(const rpc::Answer& answer) const {
  const std::optional<ServerReply> reply = parse_server_reply(answer.details);
  return reply && reply->failure ? *reply->failure : lost_server(printable(answer.reason));
}

Failure FederatedClient::lost_server(std::string_view how) const {
  return {ErrorCode::tracker_lost,
          fmt::format("lost the federated server at {} ({}); check its log and the network", address_, how)};
}

Failure FederatedClient::settle(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  if (!cause_) cause_ = failure;
  changed_.notify_all();
  return *cause_;
}

}  // namespace rallypoint::detail::federated
