#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/alltoall.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstdlib>
#include <string>

#include "library.hpp"

namespace bench {
namespace {

class Gloo final : public Library {
 public:
  Gloo() {
    auto device = gloo::transport::tcp::CreateDevice(std::getenv("BENCH_ADDRESS"));
    gloo::rendezvous::FileStore store(std::getenv("BENCH_STORE"));
    context_->connectFullMesh(store, device);
  }

  [[nodiscard]] int rank() const override { return context_->rank; }
  [[nodiscard]] int size() const override { return context_->size; }

  void sum(std::span<float> values) override {
    gloo::AllreduceOptions options(context_);
    options.setOutput(values.data(), values.size());
    using Algorithm = gloo::AllreduceOptions::Algorithm;
    options.setAlgorithm(algorithm_ == "bcube" ? Algorithm::BCUBE : Algorithm::RING);
    options.setReduceFunction(static_cast<void (*)(void*, const void*, const void*, std::size_t)>(gloo::sum<float>));
    gloo::allreduce(options);
  }

  Repeatable prepare_sum(std::span<float> values) override {
    if (algorithm_ == "halving_doubling") return prepared<gloo::AllreduceHalvingDoubling<float>>(values);
    if (algorithm_ == "ring_chunked") return prepared<gloo::AllreduceRingChunked<float>>(values);
    return Library::prepare_sum(values);
  }

  void broadcast(std::span<float> values, int root) override {
    gloo::BroadcastOptions options(context_);
    options.setOutput(values.data(), values.size());
    options.setRoot(root);
    gloo::broadcast(options);
  }

  void allgather(std::span<float> all) override {
    gloo::AllgatherOptions options(context_);
    options.setOutput(all.data(), all.size());
    gloo::allgather(options);
  }

  void alltoall(std::span<const float> input, std::span<float> output) override {
    gloo::AlltoallOptions options(context_);
    options.setInput(const_cast<float*>(input.data()), input.size());
    options.setOutput(output.data(), output.size());
    gloo::alltoall(options);
  }

 private:
  template <class Algorithm>
  Repeatable prepared(std::span<float> values) {
    const auto algorithm = std::make_shared<Algorithm>(context_, std::vector{values.data()}, values.size());
    return [algorithm](long /*round*/) { algorithm->run(); };
  }

  std::string algorithm_ = std::getenv("BENCH_ALGORITHM");
  std::shared_ptr<gloo::rendezvous::Context> context_ = std::make_shared<gloo::rendezvous::Context>(
      std::stoi(std::getenv("BENCH_RANK")), std::stoi(std::getenv("BENCH_SIZE")));
};

}  // namespace

std::unique_ptr<Library> join() { return std::make_unique<Gloo>(); }

}  // namespace bench
