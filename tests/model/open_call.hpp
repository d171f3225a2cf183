#pragma once

#include <rallypoint/worker.hpp>

#include <optional>

#include "tests/model/program.hpp"

namespace rallypoint::model {

/// Makes one collective or message call of a program, and owns its buffers meanwhile.
class OpenCall {
 public:
  /// `rank` is the caller's, in the call's group.
  OpenCall(const Call& call, int rank, int ranks);

  void block(Communicator& comm);
  void start(const Communicator& comm);
  [[nodiscard]] const Request& request() const { return *request_; }
  void drop_request() { request_.reset(); }

  /// Once the call has ended. It frees the buffers, so that a sanitizer reports whoever touches them later.
  Result finish();

 private:
  template <Mode mode>
  void make(Calls<mode>& calls);
  template <Mode mode>
  void make_message(Calls<mode>& calls, const CallOptions& options);
  /// Keeps what `make` gives.
  template <class Make>
  void keep(const Make& make);
  void place_buffers(int rank, int ranks);
  std::byte* make_room(std::size_t size);

  const Call& call_;
  Bytes input_;
  /// The output, and some bytes after it that must stay as they are.
  Bytes room_;
  std::byte* from_ = nullptr;
  std::byte* to_ = nullptr;
  std::size_t output_size_ = 0;
  std::size_t block_size_ = 0;
  bool gives_sizes_ = false;
  Result result_;
  /// Last, since its end waits for the call to let go of the buffers.
  std::optional<Request> request_;
};

}  // namespace rallypoint::model
