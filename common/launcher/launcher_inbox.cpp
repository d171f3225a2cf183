#include "common/launcher/launcher_inbox.hpp"

#include <sys/socket.h>

#include <asio/local/stream_protocol.hpp>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "common/base/limits.hpp"
#include "common/base/secrets.hpp"
#include "common/protocol/frames.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::size_t most_pending_senders = 64;
constexpr std::size_t most_joined_in_a_task = 64;
/// Before a task id. No frame starts like this.
constexpr std::string_view announcement = "joining ";

asio::local::stream_protocol::endpoint inbox_endpoint(const std::string& launcher) {
  return ('\0' + ("rallypoint-" + launcher)).substr(0, sizeof(sockaddr_un::sun_path) - 1);
}

// Not datagrams: the kernel may queue as few as ten of those, and all workers of a node leave at once.
Descriptor open_inbox_socket() {
  return Descriptor::open([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

Descriptor listen_as_inbox(const std::string& launcher) {
  const auto endpoint = inbox_endpoint(launcher);
  Descriptor socket = open_inbox_socket();
  if (!socket || ::bind(socket.get(), endpoint.data(), endpoint.size()) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    raise_system("cannot open the launcher's socket", errno);
  }
  return socket;
}

std::string inbox_proof(std::string_view launcher, std::string_view token, std::string_view frame) {
  return prove(token, {"inbox", launcher, frame});
}

void send_to_launcher(const std::string& launcher, const std::string& token, const std::string& frame) {
  const std::string packet = inbox_proof(launcher, token, frame) + ' ' + frame;
  const auto endpoint = inbox_endpoint(launcher);
  const Descriptor socket = open_inbox_socket();
  if (!socket || ::connect(socket.get(), endpoint.data(), endpoint.size()) != 0) return;
  ::send(socket.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
}

}  // namespace

void relay_leave(const std::string& launcher, const std::string& token, const wire::RelayedLeave& leave) noexcept {
  send_to_launcher(launcher, token, wire::encode(leave));
}

void announce_to_launcher(const std::string& token) {
  // Not from the settings: a program that names its task itself is still this launcher's process.
  const char* const launcher = std::getenv("RALLYPOINT_LAUNCHER");
  const char* const task_id = std::getenv("RALLYPOINT_TASK_ID");
  if (launcher == nullptr || *launcher == '\0' || task_id == nullptr) return;
  send_to_launcher(launcher, token, std::string(announcement) + task_id);
}

LauncherInbox::LauncherInbox(EventLoop& loop, std::string launcher, std::string token, OnLeave on_leave)
    : loop_(loop),
      launcher_(std::move(launcher)),
      token_(std::move(token)),
      on_leave_(std::move(on_leave)),
      listener_(listen_as_inbox(launcher_)),
      acceptor_(loop, {&listener_, 1}, Logger{LogLevel::off},
                {std::bind_front(&LauncherInbox::add, this), [] { return false; }}) {}

void LauncherInbox::collect() {
  pending_senders_.remove_if([this](const Sender& sender) { return read_packet(sender.socket); });
  acceptor_.accept_now(listener_, SOMAXCONN + 1);
}

bool LauncherInbox::add(Descriptor socket) {
  if (read_packet(socket)) return true;
  if (pending_senders_.size() == most_pending_senders) {
    read_packet(pending_senders_.front().socket);  // It may have spoken since the loop last looked.
    pending_senders_.pop_front();
  }
  pending_senders_.emplace_back(loop_, std::move(socket)).waiter.when_readable([this] { collect(); });
  return true;
}

bool LauncherInbox::read_packet(const Descriptor& sender) {
  std::string packet(limits::message_bytes, '\0');
  const ssize_t size = ::recv(sender.get(), packet.data(), packet.size(), 0);
  if (size <= 0) return size == 0 || errno != EAGAIN;
  packet.resize(static_cast<std::size_t>(size));
  const std::size_t space = packet.find(' ');
  if (space == std::string::npos) return true;
  std::string_view frame = std::string_view(packet).substr(space + 1);
  if (!same_secret(packet.substr(0, space), inbox_proof(launcher_, token_, frame))) return true;
  if (frame.starts_with(announcement)) {
    note_joined(std::string(frame.substr(announcement.size())), sender);
    return true;
  }
  try {
    const std::optional<wire::Message> message = wire::FrameReader().take(frame, packet.size());
    if (message && std::holds_alternative<wire::RelayedLeave>(*message)) {
      on_leave_(std::get<wire::RelayedLeave>(*message));
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): in a job without a token, anyone can prove junk.
  }
  return true;
}

void LauncherInbox::note_joined(const std::string& task_id, const Descriptor& sender) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(sender.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.pid <= 0) return;
  if (task_id.size() > limits::task_id_bytes || joined_.size() > static_cast<std::size_t>(limits::workers)) return;
  std::vector<int>& processes = joined_[task_id];
  std::erase(processes, peer.pid);
  if (processes.size() == most_joined_in_a_task) processes.erase(processes.begin());
  processes.push_back(peer.pid);
}

std::vector<int> LauncherInbox::joined(const std::string& task_id) const {
  const auto found = joined_.find(task_id);
  return found == joined_.end() ? std::vector<int>{} : found->second;
}

}  // namespace rallypoint::detail
