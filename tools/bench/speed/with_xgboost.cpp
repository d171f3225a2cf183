#include <xgboost/c_api.h>

#include <cstdlib>
#include <stdexcept>

#include "library.hpp"

namespace bench {
namespace {

void check(int status) {
  if (status != 0) throw std::runtime_error(XGBGetLastError());
}

class Xgboost final : public Library {
 public:
  Xgboost() { check(XGCommunicatorInit(std::getenv("BENCH_CONFIG"))); }
  ~Xgboost() override { XGCommunicatorFinalize(); }

  [[nodiscard]] int rank() const override { return XGCommunicatorGetRank(); }
  [[nodiscard]] int size() const override { return XGCommunicatorGetWorldSize(); }

  void sum(std::span<float> values) override {
    constexpr int float32 = 1;
    constexpr int add = 2;
    check(XGCommunicatorAllreduce(values.data(), values.size(), float32, add));
  }

  void broadcast(std::span<float> values, int root) override {
    check(XGCommunicatorBroadcast(values.data(), values.size_bytes(), root));
  }

  void allgather(std::span<float> /*all*/) override { throw std::runtime_error("XGBoost's C API has no allgather"); }
};

}  // namespace

std::unique_ptr<Library> join() { return std::make_unique<Xgboost>(); }

}  // namespace bench
