#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "worker/algorithms/choice.hpp"
#include "worker/transport/engine.hpp"
#include "worker/transport/pipe.hpp"
#include "worker/transport/tcp/pieces.hpp"

namespace rallypoint::detail {
namespace {

class TcpPipe final : public Pipe {
 public:
  TcpPipe(int peer, Descriptor socket) : peer_(peer), socket_(std::move(socket)) {}

  std::size_t write(std::span<const std::byte> head, std::span<const std::byte> body) override {
    const ssize_t result = send_pieces(socket(), Pieces::to_send(head, clip(body, 0, chunk_bytes)));
    if (result < 0 && !would_block(errno)) report_broken(errno);
    return std::max<ssize_t>(result, 0);
  }

  // A short message comes with its header, in one system call. A long one goes straight to its place.
  std::size_t read(ByteSpan room, std::size_t /*whole_size*/) override {
    if (at_hand_.empty()) {
      if (room.size() >= buffer_.size()) return receive(room);
      at_hand_ = ByteSpan(buffer_).first(receive(buffer_));
    }
    const ByteSpan taken = clip(at_hand_, 0, room.size());
    std::ranges::copy(taken, room.begin());
    at_hand_ = at_hand_.subspan(taken.size());
    return taken.size();
  }

  [[nodiscard]] bool has_input_at_hand() const override { return !at_hand_.empty(); }
  [[nodiscard]] bool is_in_memory() const override { return false; }
  [[nodiscard]] int socket() const override { return socket_.get(); }
  bool prepare_for_sleep(bool /*wants_room*/) override { return at_hand_.empty(); }
  void on_woken() override {}

 private:
  std::size_t receive(ByteSpan room) {
    const ssize_t result = recv(socket(), room.data(), room.size(), MSG_DONTWAIT);
    if (result == 0 || (result < 0 && !would_block(errno))) report_broken(result == 0 ? 0 : errno);
    return std::max<ssize_t>(result, 0);
  }

  [[noreturn]] void report_broken(int error_number) const {
    throw PeerFault(PeerFault::Kind::broken, peer_, describe_break(error_number));
  }

  int peer_;
  Descriptor socket_;
  alignas(64) std::array<std::byte, 8 * kibibyte> buffer_{};
  ByteSpan at_hand_;
};

}  // namespace

std::unique_ptr<Pipe> make_tcp_pipe(int peer, Descriptor socket) {
  return std::make_unique<TcpPipe>(peer, std::move(socket));
}

}  // namespace rallypoint::detail
