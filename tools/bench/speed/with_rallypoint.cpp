#include <cstring>
#include <rallypoint/worker.hpp>

#include "library.hpp"

namespace bench {
namespace {

class Rallypoint final : public Library {
 public:
  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  void sum(std::span<float> values) override { communicator_.allreduce(values, rallypoint::Op::sum); }
  void broadcast(std::span<float> values, int root) override { communicator_.broadcast(values, root); }

  void allgather(std::span<float> all) override {
    const std::size_t share = all.size() / size_;
    communicator_.allgather(all.data() + rank_ * share, share, all.data());
  }

  void reduce_scatter(std::span<const float> input, std::span<float> output) override {
    communicator_.reduce_scatter(input, output);
  }

  void mean(std::span<float> values) override { communicator_.allreduce(values, rallypoint::Op::mean); }

  void sum_list(std::span<const std::span<float>> list) override {
    std::vector<rallypoint::Buffer> buffers;
    for (const std::span<float> values : list) buffers.push_back({values.data(), values.size()});
    communicator_.allreduce(buffers);
  }

  // This file is also built against older commits, to race them.
#if __has_include(<rallypoint/calls.hpp>)
  void alltoall(std::span<const float> input, std::span<float> output) override {
    communicator_.alltoall(input, output);
  }
  void send(std::span<const float> values, int to) override { communicator_.send(values, to); }
  void receive(std::span<float> values, int source) override { communicator_.recv(values, source); }
  void sum_by_request(std::span<float> values) override { communicator_.async().allreduce(values).wait(); }
#endif

  void checkpoint(std::span<const float> state) override { communicator_.checkpoint(state.data(), state.size_bytes()); }

  std::vector<float> restore() override {
    const auto bytes = communicator_.restore().value();
    std::vector<float> state(bytes.size() / sizeof(float));
    std::memcpy(state.data(), bytes.data(), state.size() * sizeof(float));
    return state;
  }

 private:
  rallypoint::Communicator communicator_ = rallypoint::Communicator::join();
  int rank_ = communicator_.rank();
  int size_ = communicator_.world_size();
};

}  // namespace

std::unique_ptr<Library> join() { return std::make_unique<Rallypoint>(); }

}  // namespace bench
