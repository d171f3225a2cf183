#include "common/net/dial.hpp"

#include <cerrno>
#include <utility>

#include "common/base/failure.hpp"
#include "common/base/threads.hpp"

namespace rallypoint::detail {

Dial::Dial(EventLoop& loop, const Address& address, Duration limit, Done done)
    : loop_(loop), limit_(limit), done_(std::move(done)), port_(address.port), timer_(loop) {
  if (const std::optional<std::string> numeric = numeric_host(address.host)) {
    untried_ = {*numeric};
    try_next("");
  } else {
    resolve_in_background(address.host);
  }
}

void Dial::resolve_in_background(const std::string& name) {
  self_ = std::make_shared<Dial*>(this);
  timer_.after(limit_, [this] { finish({}, "looking up the name took too long"); });
  start_thread([name, post = loop_.mailbox(), weak = std::weak_ptr(self_)] {
    std::vector<std::string> hosts;
    std::string problem;
    try {
      hosts = look_up(name);
    } catch (const Error& error) {
      problem = error.what();
    }
    post([=] {
      const auto self = weak.lock();
      if (!self) return;
      (*self)->untried_ = hosts;
      (*self)->try_next(problem);
    });
  }).detach();
}

void Dial::try_next(std::string problem) {
  waiter_.reset();
  while (!untried_.empty()) {
    socket_ = start_connect({untried_.front(), port_});
    if (!socket_) problem = system_message(errno);
    untried_.erase(untried_.begin());
    if (!socket_) continue;
    waiter_.emplace(loop_, socket_.get()).when_writable([this] { on_writable(); });
    timer_.after(limit_, [this] { try_next("no answer within " + describe(limit_)); });
    return;
  }
  timer_.after({}, [this, problem] { finish({}, problem); });
}

void Dial::on_writable() {
  if (const int error = connect_error(socket_); error != 0) return try_next(system_message(error));
  // TCP lets a socket that dials a closed local port be given that very port, and meet itself.
  if (local_address(socket_) == remote_address(socket_)) return try_next(system_message(ECONNREFUSED));
  waiter_.reset();
  finish(std::move(socket_), "");
}

void Dial::finish(Descriptor socket, const std::string& problem) {
  timer_.cancel();
  self_.reset();
  std::exchange(done_, {})(std::move(socket), problem);
}

}  // namespace rallypoint::detail
