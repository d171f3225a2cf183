#include "worker/transport/shm/fd_passing.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <string_view>

#include "common/base/failure.hpp"
#include "common/base/secrets.hpp"

namespace rallypoint::detail {
namespace {

constexpr int sender_backlog = 1024;

class AbstractAddress {
 public:
  explicit AbstractAddress(const FdTicket& ticket) {
    using namespace std::string_view_literals;
    char* const after_prefix = std::ranges::copy("\0rallypoint-"sv, std::begin(address_.sun_path)).out;
    const char* const end = std::ranges::copy(ticket.name, after_prefix).out;
    size_ = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address_));
  }

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  [[nodiscard]] socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size_ = 0;
};

/// A message with room for one descriptor, and the one byte without which none is sent.
class FdMessage {
 public:
  FdMessage() {
    message_.msg_iov = &data_;
    message_.msg_iovlen = 1;
    message_.msg_control = control_.data();
    message_.msg_controllen = CMSG_LEN(sizeof(int));
  }
  FdMessage(const FdMessage&) = delete;
  FdMessage& operator=(const FdMessage&) = delete;

  bool send(int socket, int file) {
    cmsghdr* const header = CMSG_FIRSTHDR(&message_);
    header->cmsg_len = CMSG_LEN(sizeof file);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &file, sizeof file);
    return sendmsg(socket, &message_, MSG_NOSIGNAL) == 1;
  }

  /// -1, with errno set, if no descriptor has come.
  int receive(int socket) {
    if (recvmsg(socket, &message_, MSG_CMSG_CLOEXEC) < 0) return -1;
    int file = -1;
    if (const cmsghdr* const header = CMSG_FIRSTHDR(&message_); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
      std::memcpy(&file, CMSG_DATA(header), sizeof file);
    } else {
      errno = (message_.msg_flags & MSG_CTRUNC) != 0 ? EMFILE : ECONNRESET;
    }
    return file;
  }

 private:
  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr message_{};
};

Descriptor open_unix_socket() {
  Descriptor opened = Descriptor::open([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!opened) raise_system("cannot open a Unix socket", errno);
  return opened;
}

bool has_sent_secret(const Descriptor& client, const FdTicket& ticket) {
  decltype(FdTicket::secret) sent{};
  return recv(client.get(), sent.data(), sent.size(), 0) == std::ssize(sent) &&
         same_secret({sent.data(), sent.size()}, {ticket.secret.data(), ticket.secret.size()});
}

}  // namespace

FdSender::FdSender() : listener_(open_unix_socket()) {
  random_id().copy(ticket_.name.data(), ticket_.name.size());
  random_id().copy(ticket_.secret.data(), ticket_.secret.size());
  const AbstractAddress address(ticket_);
  if (bind(listener_.get(), address.get(), address.size()) != 0 || listen(listener_.get(), sender_backlog) != 0) {
    raise_system("cannot listen on a Unix socket", errno);
  }
}

void FdSender::serve(const Descriptor& file) const {
  // Enough for all who were waiting, so that strangers who keep coming cannot hold us here.
  for (int served = 0; served <= sender_backlog; ++served) {
    const Descriptor client =
        Descriptor::open([this] { return accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!client && errno == EAGAIN) return;
    if (!client) raise_system("cannot accept on a Unix socket", errno);
    // A peer that has hung up is dead, and its links say so.
    if (has_sent_secret(client, ticket_) && !FdMessage().send(client.get(), file.get()) && errno != EPIPE) {
      raise_system("cannot send a descriptor", errno);
    }
  }
}

Descriptor request_fd(const FdTicket& ticket) {
  Descriptor request = open_unix_socket();
  const AbstractAddress address(ticket);
  if (connect(request.get(), address.get(), address.size()) != 0) {
    if (errno == EAGAIN) return {};
    raise_system("cannot connect to a Unix socket", errno);
  }
  if (send(request.get(), ticket.secret.data(), ticket.secret.size(), MSG_NOSIGNAL) < 0) {
    raise_system("cannot send on a Unix socket", errno);
  }
  return request;
}

Descriptor receive_fd(const Descriptor& request) {
  Descriptor file = Descriptor::open([&] { return FdMessage().receive(request.get()); });
  if (!file) raise_system("cannot receive a descriptor", errno);
  return file;
}

}  // namespace rallypoint::detail
