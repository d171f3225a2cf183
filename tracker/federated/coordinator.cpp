#include "tracker/federated/coordinator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/limits.hpp"
#include "common/base/log_queue.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail::federated {
namespace {

using namespace std::chrono_literals;
using rpc::Method;

/// How long a disagreement waits for the remaining parties, whose calls show which side is the odd one.
constexpr Duration majority_wait = 1s;
/// A stock client drops a status whose text, percent-encoded, exceeds 8 KiB.
constexpr std::size_t reason_bytes = 2000;
/// A stock client's gRPC hangs up after 30 to 60 minutes without a call, which looks just like leaving.
constexpr Duration stock_idle_time = 29min;

/// Parties do not trust each other, so none may put words in another's mouth.
Failure in_own_name(const WorkerId& who, const Failure& claim) {
  const std::string text = shortened(claim.message, 2 * limits::message_bytes);
  if (claim.rank != who.rank || !text.starts_with(describe(who))) return blame(claim.code, who, "reports: " + text);
  return {claim.code, text, who.rank, who.task_id, who.host, claim.other_rank};
}

}  // namespace

Coordinator::Coordinator(TrackerConfig config, OnVerdict on_verdict)
    : config_(std::move(config)), on_verdict_(std::move(on_verdict)) {}

void Coordinator::on_call(const PartyOrigin& caller, rpc::Message message, const rpc::Respond& respond, Instant now) {
  const bool is_stock = message.details.empty();
  const std::optional<RequestDetails> details = is_stock ? RequestDetails{} : parse_request_details(message.details);
  if (!message.is_readable || !details) return on_unreadable(caller, message.method, respond);
  const auto admitted = parties_.find(message.rank);
  if (admitted == parties_.end() || admitted->second.caller != caller || message.method == Method::join) {
    if (const std::optional<std::string> objection = find_objection(caller, message, *details)) {
      log(LogLevel::warning, fmt::format("refused a party on {}: {}", caller.connection.host, *objection));
      return send_failure(respond, {ErrorCode::refused, "the federated server refused this party: " + *objection},
                          is_stock);
    }
    if (failure_) return send_failure(respond, *failure_, is_stock);
    admit(caller, message, *details, now);
  }
  Party& party = parties_.at(message.rank);
  if (failure_) return send_verdict(party, respond);
  if (!party.is_present()) {
    return send_failure(respond, blame(ErrorCode::refused, party.who, "has left the job"), is_stock);
  }
  party.last_heard = now;
  if (!is_collective(message.method)) return on_control(party, message.method, *details, respond, now);
  if (const std::optional<std::string> flaw = find_flaw(message, config_.workers)) {
    fail(blame(ErrorCode::invalid_argument, party.who, *flaw));
    return send_verdict(party, respond);
  }
  Call call = details->call ? *details->call : implied_call(message);
  call.label = shortened(call.label, limits::label_bytes);
  call.layout = shortened(call.layout, limits::label_bytes);
  on_contribution(party, {std::move(message), std::move(call), respond}, now);
}

std::optional<std::string> Coordinator::find_objection(const PartyOrigin& caller, const rpc::Message& message,
                                                       const RequestDetails& details) const {
  const int rank = message.rank;
  const bool is_stock = is_collective(message.method) && message.details.empty();
  if (message.method == Method::join && details.version != protocol_version) {
    return fmt::format(
        "it is Rallypoint {}, whose protocol the server's Rallypoint {} does not speak; install one release on both "
        "sides",
        details.release.empty() ? "0.1.0" : printable(shortened(details.release, 40)), version());
  }
  if (message.method == Method::join && details.world_size != config_.workers) {
    return fmt::format("federated_world_size is {}, but the job has {} parties", details.world_size, config_.workers);
  }
  if (rank < 0 || rank >= config_.workers) {
    return fmt::format("federated_rank {} is out of range; the ranks are 0 to {}", rank, config_.workers - 1);
  }
  const std::vector<std::string>& names = config_.federated.rank_names;
  if (!names.empty() && std::ranges::count(caller.names, names.at(static_cast<std::size_t>(rank))) == 0) {
    return fmt::format(
        "its certificate, for {}, may not speak as rank {}; check federated_rank, "
        "federated_client_cert_path and the server's rank_names",
        in_quotes(caller.names.empty() ? "" : caller.names.front()), rank);
  }
  if (phase_ == Phase::succeeded) return "the job has ended; start a server for each job";
  if (failure_) return {};
  if (const auto holder = parties_.find(rank); holder != parties_.end()) {
    const Party& party = holder->second;
    if (party.idle_disconnected && is_stock && party.caller.names == caller.names && message.sequence == oldest_round_)
      return {};
    return fmt::format("federated_rank {} is taken by a party on {}; give each its own", rank,
                       printable(party.who.host));
  }
  if (message.method != Method::join && !is_stock) return "it has not joined on this connection";
  if (!parties_.empty() && serves_stock_clients() != is_stock) {
    return "stock XGBoost clients and Rallypoint workers cannot share a job; use one kind for all parties";
  }
  return {};
}

void Coordinator::admit(const PartyOrigin& caller, const rpc::Message& message, const RequestDetails& details,
                        Instant now) {
  const std::string& host = details.host.empty() ? caller.connection.host : details.host;
  Party& party = parties_[message.rank];
  if (std::exchange(party.idle_disconnected, false)) {
    party.caller = caller;
    return;
  }
  party = {.who = {message.rank, std::to_string(message.rank), shortened(host, limits::label_bytes)},
           .caller = caller,
           .is_stock = message.method != Method::join,
           .pid = details.pid};
  if (!first_arrival_) first_arrival_ = now;
  log(LogLevel::info, fmt::format("{} joined ({} of {})", describe(party.who), parties_.size(), config_.workers));
  if (std::ssize(parties_) < config_.workers) return;
  phase_ = Phase::running;
  for (auto& [rank, member] : parties_) {
    member.state = WorkerState::running;
    send_reply(std::exchange(member.heartbeat, {}));
  }
}

void Coordinator::on_control(Party& party, Method method, const RequestDetails& details, const rpc::Respond& respond,
                             Instant now) {
  if (method == Method::heartbeat && details.formed == (phase_ == Phase::running)) {
    party.heartbeat_due = now + heartbeat_period();
    return send_reply(std::exchange(party.heartbeat, respond));
  }
  if (method == Method::fail) {
    const Failure claim = details.failure.value_or(blame(ErrorCode::aborted, party.who, "aborted the job"));
    fail(details.waited ? explain_wait(*party.who.rank, *details.waited) : in_own_name(party.who, claim));
    return send_verdict(party, respond);
  }
  if (method == Method::print) return on_print(party, details.text, respond);
  if (method == Method::leave) depart(party);
  failure_ ? send_verdict(party, respond) : send_reply(respond);
}

void Coordinator::on_print(Party& party, std::string_view text, const rpc::Respond& respond) {
  if (party.held_print) {
    return send_failure(respond, blame(ErrorCode::refused, party.who, "printed before its last print had returned"),
                        false);
  }
  std::string line = fmt::format("[{}] {}", *party.who.rank, shortened(text, limits::message_bytes));
  *party.unwritten_bytes += line.size();
  actions_.emplace_back([log = config_.log, line = std::move(line), unwritten = party.unwritten_bytes] {
    log.print(line);
    const auto on_written = [unwritten, size = line.size()] { *unwritten -= size; };
    log.queue != nullptr ? log.queue->when_written(on_written) : on_written();
  });
  party.held_print = respond;
  release_print(party);
}

void Coordinator::release_print(Party& party) {
  if (*party.unwritten_bytes <= limits::unwritten_print_bytes) send_reply(std::exchange(party.held_print, {}));
}

void Coordinator::on_contribution(Party& party, Contribution contribution, Instant now) {
  const std::uint64_t sequence = contribution.message.sequence;
  const auto refuse = [&](const std::string& why) {
    send_failure(contribution.respond, blame(ErrorCode::refused, party.who, why), party.is_stock);
  };
  if (sequence >= oldest_round_ + max_rounds_in_flight) {
    return refuse(fmt::format("sent round {} while round {} is open; at most {} rounds may be in flight", sequence,
                              oldest_round_, max_rounds_in_flight));
  }
  auto* const round = sequence < oldest_round_ ? nullptr : &rounds_.try_emplace(sequence, Round{}).first->second;
  if (round == nullptr || !*round || (*round)->contributions.contains(contribution.message.rank)) {
    return refuse(fmt::format("has sent round {} already; is its federated_rank taken twice?", sequence));
  }
  party.activity.bytes_sent += contribution.message.payload.size();
  if (std::vector<Call>& recent = party.activity.recent; contribution.call.number > party.activity.calls_entered()) {
    if (recent.size() == 4) recent.erase(recent.begin());
    recent.push_back(contribution.call);
    party.entered_call = now;
  }
  (*round)->add(std::move(contribution), now);
  if (std::ssize((*round)->contributions) < config_.workers) return check_departures();
  last_round_closed_ = now;
  close_round(*round);
}

void Coordinator::close_round(std::optional<Round>& slot) {
  Round& round = slot.value();
  if (round.disagrees_since) return fail(explain_disagreement(round));
  const std::size_t bytes = round.result_bytes();
  if (bytes > max_payload_bytes) {
    return fail(
        {ErrorCode::invalid_argument,
         fmt::format("a gather's result would be {} bytes; the limit on one message is {}", bytes, max_payload_bytes)});
  }
  is_committed_ |= round.contributions.begin()->second.call.kind == CallKind::finish;
  for (auto& [rank, party] : parties_) party.activity.bytes_received += bytes;
  actions_.emplace_back([whole = std::move(round)]() mutable { whole.complete(); });
  slot.reset();
  for (; !rounds_.empty() && rounds_.begin()->first == oldest_round_ && !rounds_.begin()->second; ++oldest_round_) {
    rounds_.erase(rounds_.begin());
  }
}

void Coordinator::on_unreadable(const PartyOrigin& caller, Method method, const rpc::Respond& respond) {
  const std::string what =
      fmt::format("sent a message that broke off, is malformed or is over the limit of {} bytes", max_payload_bytes);
  // A party that leaves cancels its last heartbeat, which may then break off just ahead of its goodbye.
  const bool is_fatal = method != Method::heartbeat;
  for (auto& [rank, party] : parties_) {
    if (is_fatal && party.caller == caller && party.is_present()) fail(blame(ErrorCode::peer_lost, party.who, what));
  }
  send_failure(respond, {ErrorCode::refused, "this party " + what}, true);
}

void Coordinator::on_heard(const Address& connection, Instant now) {
  for (auto& [rank, party] : parties_) {
    if (party.caller.connection == connection) party.last_heard = now;
  }
}

void Coordinator::on_unobserved(const Address& connection, Instant now) {
  for (auto& [rank, party] : parties_) {
    if (party.is_stock && party.caller.connection == connection) party.last_heard = now;
  }
}

void Coordinator::on_closed(const Address& connection, Instant now) {
  for (auto next = parties_.begin(); next != parties_.end();) {
    auto& [rank, party] = *next++;
    if (party.caller.connection != connection || !party.is_present()) continue;
    if (party.is_stock && !is_waiting(rank) && now - last_round_closed_ >= stock_idle_time) {
      party.idle_disconnected = true;
      party.caller.connection = {};
      party.last_heard = now;
    } else if (party.is_stock && !is_waiting(rank)) {
      depart(party);
    } else if (phase_ == Phase::gathering && !is_waiting(rank)) {
      log(LogLevel::warning, describe(party.who) + " disconnected before the group formed; its rank is free again");
      send_reply(party.heartbeat);
      send_reply(party.held_print);
      parties_.erase(std::prev(next));
    } else {
      lose(party, "closed its connection without leaving; check that process and its network");
    }
  }
}

void Coordinator::on_exit(std::string_view task_id, std::string_view how) {
  for (auto& [rank, party] : parties_) {
    if (party.who.task_id != task_id) continue;
    // A stock client's end is judged by its connection, whose closing may not have been seen yet.
    const bool awaits_closing = party.is_stock && !party.idle_disconnected;
    if (party.is_present() && !awaits_closing) lose(party, printable(how) + " without leaving; see its output");
    return;
  }
  fail(blame(ErrorCode::peer_lost, {.task_id = std::string(task_id)},
             printable(how) + " before it joined; see its output"));
}

void Coordinator::on_tick(Instant now) {
  if (phase_ == Phase::gathering && first_arrival_ && now - *first_arrival_ >= config_.join_timeout) {
    fail(explain_wait(0, config_.join_timeout));
  }
  for (auto& [rank, party] : parties_) {
    if (!has_ended() && party.is_present()) check_silence(party, now);
    if (now >= party.heartbeat_due) send_reply(std::exchange(party.heartbeat, {}));
    release_print(party);
  }
  for (const auto& [sequence, round] : rounds_) {
    if (round && round->disagrees_since && now - *round->disagrees_since >= majority_wait) {
      return fail(explain_disagreement(*round));
    }
  }
}

void Coordinator::check_silence(Party& party, Instant now) {
  const Duration limit = party.idle_disconnected ? config_.join_timeout : config_.heartbeat_timeout + party.grace();
  if (now - party.last_heard < limit) return;
  if (party.idle_disconnected) {
    return lose(party, fmt::format("hung up long after its last call, and has made no other within {}; unless it has "
                                   "finished, raise join_timeout",
                                   describe(limit)));
  }
  lose(party, fmt::format("has been silent for {}; check that process and its network; if it only paused, raise "
                          "heartbeat_timeout",
                          describe(limit)));
}

void Coordinator::depart(Party& party) {
  party.state = WorkerState::left;
  send_reply(std::exchange(party.heartbeat, {}));
  send_reply(std::exchange(party.held_print, {}));
  check_departures();
  const auto has_left = [](const auto& entry) { return entry.second.state == WorkerState::left; };
  if (phase_ != Phase::running || !std::ranges::all_of(parties_, has_left)) return;
  phase_ = Phase::succeeded;
  log(LogLevel::info, fmt::format("all {} parties finished", config_.workers));
  actions_.emplace_back([tell = on_verdict_] { tell(std::nullopt); });
}

void Coordinator::lose(Party& party, std::string_view how) {
  party.state = WorkerState::lost;
  fail(blame(ErrorCode::peer_lost, party.who, how));
}

void Coordinator::check_departures() {
  if (rounds_.empty()) return;
  for (const auto& [rank, party] : parties_) {
    if (party.state != WorkerState::left) continue;
    const Failure vanished = blame(ErrorCode::peer_lost, party.who,
                                   fmt::format("disconnected after call {}, while others went on; see its output",
                                               party.activity.calls_entered()));
    return fail(party.is_stock ? vanished : find_mismatch(snapshots()).value_or(vanished));
  }
}

void Coordinator::fail(const Failure& cause) {
  if (has_ended()) return;
  phase_ = Phase::failed;
  failure_ = cause;
  if (is_committed_) failure_->message += " (the work had been committed by finish)";
  log(LogLevel::error, failure_->message);
  for (auto& [sequence, round] : std::exchange(rounds_, {})) {
    if (!round) continue;
    for (auto& [rank, contribution] : round->contributions) send_verdict(parties_.at(rank), contribution.respond);
  }
  for (auto& [rank, party] : parties_) {
    if (party.heartbeat) send_verdict(party, std::exchange(party.heartbeat, {}));
    if (party.held_print) send_verdict(party, std::exchange(party.held_print, {}));
  }
  actions_.emplace_back([tell = on_verdict_, verdict = failure_] { tell(verdict); });
}

void Coordinator::send_reply(rpc::Respond respond) {
  if (!respond) return;
  const ServerReply reply{.formed = std::ssize(parties_) == config_.workers,
                          .heartbeat_timeout = config_.heartbeat_timeout};
  actions_.emplace_back([respond = std::move(respond), reply] {
    respond({.payload = std::make_shared<const std::string>(to_text(reply))});
  });
}

void Coordinator::send_failure(rpc::Respond respond, const Failure& failure, bool to_stock) {
  const std::string reason = fmt::format("{}: {}", to_string(failure.code), printable(failure.message));
  const rpc::Answer answer{rpc::Answer::Status::failed, nullptr, shortened(reason, reason_bytes),
                           to_stock ? "" : to_text(ServerReply{.failure = failure})};
  actions_.emplace_back([respond = std::move(respond), answer] { respond(answer); });
}

void Coordinator::send_verdict(Party& party, rpc::Respond respond) {
  party.knows_verdict = true;
  send_failure(std::move(respond), failure_.value(), party.is_stock);
}

void Coordinator::log(LogLevel level, std::string text) {
  actions_.emplace_back([log = config_.log, level, text = std::move(text)] { log.write(level, text); });
}

}  // namespace rallypoint::detail::federated
