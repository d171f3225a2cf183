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
  Multiple(const Place& place, rallypoint::DataType type, int factor)
      : seat_(place),
        type_(type),
        factor_(factor),
        array_(std::vector(factor % 7, static_cast<Number>(factor * (place.comm.rank() + 1))), place.stream) {}

  [[nodiscard]] rallypoint::Buffer buffer() const { return {array_.data(), array_.size(), type_}; }

  void expect_sum() const {
    const int sum = factor_ * seat_.comm.world_size() * (seat_.comm.world_size() + 1) / 2;
    expect(array_.read(seat_.stream) == std::vector(array_.size(), static_cast<Number>(sum)), "each item's own sum");
  }

 private:
  const Place& seat_;
  rallypoint::DataType type_;
  int factor_;
  DeviceArray<Number> array_;
};

void expect_refusal(const Place& place, const std::function<void()>& call,
                    rallypoint::ErrorCode code = rallypoint::ErrorCode::invalid_argument) {
  try {
    call();
  } catch (const rallypoint::Error& error) {
    if (error.code() != code) throw;
    expect(place.comm.stats().device_calls_enqueued == 0, "nothing enqueued from a refused call");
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

void allreduce_list(const Place& place, int buffers) {
  std::deque<Multiple<int>> integers;
  std::deque<Multiple<double>> reals;
  std::vector<rallypoint::Buffer> list;
  list.reserve(buffers);
  for (int item = 1; item <= buffers; ++item) {
    list.push_back(item % 2 == 0 ? integers.emplace_back(place, rallypoint::DataType::int32, item).buffer()
                                 : reals.emplace_back(place, rallypoint::DataType::float64, item).buffer());
  }
  place.comm.allreduce(list, rallypoint::Op::sum, place.options());
  place.comm.synchronize();
  for (const auto& item : integers) item.expect_sum();
  for (const auto& item : reals) item.expect_sum();
}

void allreduce_mixed_list(const Place& place) {
  const Multiple<float> first(place, rallypoint::DataType::float32, 3);
  const Multiple<std::int16_t> staged(place, rallypoint::DataType::int16, 4);
  const Multiple<std::int64_t> last(place, rallypoint::DataType::int64, 5);
  place.comm.allreduce({first.buffer(), staged.buffer(), last.buffer()}, rallypoint::Op::sum, place.options());
  place.comm.synchronize();
  first.expect_sum();
  staged.expect_sum();
  last.expect_sum();
}

void allreduce_managed(const Place& place) {
  CUdeviceptr address = 0;
  int value = place.comm.rank() + 1;
  use_gpu(0);
  CUDA(cuMemAllocManaged, &address, sizeof value, CU_MEM_ATTACH_GLOBAL);
  use_gpu(place.device);
  CUDA(cuMemsetD32Async, address, value, 1, place.stream);
  place.comm.allreduce(reinterpret_cast<int*>(address), 1, rallypoint::Op::max, place.options());
  place.comm.synchronize();
  CUDA(cuMemcpyDtoHAsync_v2, &value, address, sizeof value, place.stream);
  CUDA(cuStreamSynchronize, place.stream);
  expect(value == place.comm.world_size(), "the largest value, in managed memory");
  CUDA(cuMemFree_v2, address);
}

void pass_bad_arguments(const Place& place) {
  constexpr auto int32 = rallypoint::DataType::int32;
  const auto refuse = [&](void* data, std::size_t count, rallypoint::Cuda where) {
    expect_refusal(place, [&] { place.comm.allreduce(data, count, int32, rallypoint::Op::sum, {.cuda = where}); });
  };
  const DeviceArray<int> array(8);
  std::vector<int> on_host(8);
  void* pinned = nullptr;
  CUDA(cuMemHostAlloc, &pinned, 8 * sizeof(int), 0);
  refuse(on_host.data(), 8, {place.device, place.stream});
  refuse(pinned, 8, {place.device, place.stream});
  refuse(array.data(), std::size_t{1} << 42U, {place.device, place.stream});
  const DeviceArray<int> neighbour(8);
  const auto [lower, upper] = std::minmax({array.data(), neighbour.data()}, std::less());
  refuse(lower, upper - lower + 1, {place.device, place.stream});
  refuse(array.data(), 8, {count_gpus(), nullptr});
  refuse(array.data(), 8, {place.device, stream_of_new_context(place.device)});
  if (const int other = (place.device + 1) % count_gpus(); other != place.device) {
    refuse(array.data(), 8, {other, nullptr});
    refuse(array.data(), 8, {place.device, use_gpu(other)});
  }
  const std::vector<rallypoint::Buffer> list{{array.data(), 8, int32}, {on_host.data(), 8, int32}};
  expect_refusal(place, [&] { place.comm.allreduce(list, rallypoint::Op::sum, place.options()); });
  CUstream captured = use_gpu(place.device);
  CUDA(cuStreamBeginCapture_v2, captured, CU_STREAM_CAPTURE_MODE_RELAXED);
  refuse(array.data(), 8, {place.device, captured});
  CUgraph graph = nullptr;
  CUDA(cuStreamEndCapture, captured, &graph);
}

void make_host_only_calls(const Place& place) {
  rallypoint::Communicator& comm = place.comm;
  const DeviceArray<int> array(2 * comm.world_size());
  void* const data = array.data();
  void* const output = array.data() + comm.world_size();
  const std::vector<std::size_t> sizes(comm.world_size(), sizeof(int));
  const rallypoint::Allocator allocate = [&](std::size_t) { return output; };
  const rallypoint::CallOptions options = place.options();
  const std::vector<std::function<void()>> calls{
      [&] { comm.gatherv(data, sizeof(int), allocate, 0, options); },
      [&] { comm.scatterv(data, sizes, allocate, 0, options); },
      [&] { comm.alltoallv(data, sizes, output, sizes, options); },
      [&] { comm.broadcast_list({{data, 1}}, 0, options); },
      [&] { comm.send(data, sizeof(int), 0, 0, options); },
      [&] { comm.recv(data, sizeof(int), 0, 0, options); },
      [&] { comm.async().allreduce(array.data(), 1, rallypoint::Op::sum, options); },
  };
  for (const auto& call : calls) expect_refusal(place, call, rallypoint::ErrorCode::unsupported);
}
