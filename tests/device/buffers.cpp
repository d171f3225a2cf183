#include "tests/device/buffers.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <functional>

namespace {

/// `factor` times this rank's number from 1, in each element.
template <class Number>
class Multiple {
 public:
  Multiple(const Seat& seat, rallypoint::DataType type, int factor)
      : seat_(seat),
        type_(type),
        factor_(factor),
        array_(std::vector(factor % 7, static_cast<Number>(factor * (seat.comm.rank() + 1))), seat.stream) {}

  [[nodiscard]] rallypoint::Buffer buffer() const { return {array_.data(), array_.size(), type_}; }

  void expect_sum() const {
    const int sum = factor_ * seat_.comm.world_size() * (seat_.comm.world_size() + 1) / 2;
    expect(array_.read(seat_.stream) == std::vector(array_.size(), static_cast<Number>(sum)), "each item's own sum");
  }

 private:
  const Seat& seat_;
  rallypoint::DataType type_;
  int factor_;
  DeviceArray<Number> array_;
};

void expect_refusal(const Seat& seat, const std::function<void()>& call) {
  try {
    call();
  } catch (const rallypoint::Error& error) {
    if (error.code() != rallypoint::ErrorCode::invalid_argument) throw;
    expect(seat.comm.stats().device_calls_enqueued == 0, "nothing enqueued from a refused call");
    std::printf("refused: %s\n", error.what());
    return;
  }
  expect(false, "a refusal");
}

CUstream stream_of_new_context(int device) {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUDA(cuCtxCreate_v2, &context, 0, device);
  CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  CUDA(cuCtxPopCurrent_v2, &context);
  return stream;
}

}  // namespace

void allreduce_list(const Seat& seat, int buffers) {
  std::deque<Multiple<int>> integers;
  std::deque<Multiple<double>> reals;
  std::vector<rallypoint::Buffer> list;
  list.reserve(buffers);
  for (int item = 1; item <= buffers; ++item) {
    list.push_back(item % 2 == 0 ? integers.emplace_back(seat, rallypoint::DataType::int32, item).buffer()
                                 : reals.emplace_back(seat, rallypoint::DataType::float64, item).buffer());
  }
  seat.comm.allreduce(list, rallypoint::Op::sum, seat.options());
  seat.comm.synchronize();
  for (const auto& item : integers) item.expect_sum();
  for (const auto& item : reals) item.expect_sum();
}

void allreduce_mixed_list(const Seat& seat) {
  const Multiple<float> first(seat, rallypoint::DataType::float32, 3);
  const Multiple<std::int16_t> staged(seat, rallypoint::DataType::int16, 4);
  const Multiple<std::int64_t> last(seat, rallypoint::DataType::int64, 5);
  seat.comm.allreduce({first.buffer(), staged.buffer(), last.buffer()}, rallypoint::Op::sum, seat.options());
  seat.comm.synchronize();
  first.expect_sum();
  staged.expect_sum();
  last.expect_sum();
}

void allreduce_managed(const Seat& seat) {
  CUdeviceptr address = 0;
  int value = seat.comm.rank() + 1;
  use_gpu(0);
  CUDA(cuMemAllocManaged, &address, sizeof value, CU_MEM_ATTACH_GLOBAL);
  use_gpu(seat.device);
  CUDA(cuMemsetD32Async, address, value, 1, seat.stream);
  seat.comm.allreduce(reinterpret_cast<int*>(address), 1, rallypoint::Op::max, seat.options());
  seat.comm.synchronize();
  CUDA(cuMemcpyDtoHAsync_v2, &value, address, sizeof value, seat.stream);
  CUDA(cuStreamSynchronize, seat.stream);
  expect(value == seat.comm.world_size(), "the largest value, in managed memory");
  CUDA(cuMemFree_v2, address);
}

void pass_bad_arguments(const Seat& seat) {
  constexpr auto int32 = rallypoint::DataType::int32;
  const auto refuse = [&](void* data, std::size_t count, rallypoint::Cuda where) {
    expect_refusal(seat, [&] { seat.comm.allreduce(data, count, int32, rallypoint::Op::sum, {.cuda = where}); });
  };
  const DeviceArray<int> array(8);
  std::vector<int> on_host(8);
  void* pinned = nullptr;
  CUDA(cuMemHostAlloc, &pinned, 8 * sizeof(int), 0);
  refuse(on_host.data(), 8, {seat.device, seat.stream});
  refuse(pinned, 8, {seat.device, seat.stream});
  refuse(array.data(), std::size_t{1} << 42U, {seat.device, seat.stream});
  const DeviceArray<int> neighbour(8);
  const auto [lower, upper] = std::minmax({array.data(), neighbour.data()}, std::less());
  refuse(lower, upper - lower + 1, {seat.device, seat.stream});
  refuse(array.data(), 8, {count_gpus(), nullptr});
  refuse(array.data(), 8, {seat.device, stream_of_new_context(seat.device)});
  if (const int other = (seat.device + 1) % count_gpus(); other != seat.device) {
    refuse(array.data(), 8, {other, nullptr});
    refuse(array.data(), 8, {seat.device, use_gpu(other)});
  }
  const std::vector<rallypoint::Buffer> list{{array.data(), 8, int32}, {on_host.data(), 8, int32}};
  expect_refusal(seat, [&] { seat.comm.allreduce(list, rallypoint::Op::sum, seat.options()); });
  CUstream captured = use_gpu(seat.device);
  CUDA(cuStreamBeginCapture_v2, captured, CU_STREAM_CAPTURE_MODE_RELAXED);
  refuse(array.data(), 8, {seat.device, captured});
  CUgraph graph = nullptr;
  CUDA(cuStreamEndCapture, captured, &graph);
}
