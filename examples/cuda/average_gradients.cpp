// Averages a gradient that lives on each rank's GPU.
//
//   rallypoint run -n 2 -- ./average_gradients
//
// With fewer GPUs than ranks, set RALLYPOINT_DEVICE_TRANSPORT=staged. This uses CUDA's driver API, so that any C++
// compiler builds it; memory from cudaMalloc and a cudaStream_t are passed in just the same way.
#include <cuda.h>
#include <rallypoint/worker.hpp>

#include <cstdio>
#include <stdexcept>
#include <vector>

namespace {

void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  throw std::runtime_error(text != nullptr ? text : "CUDA failed");
}

/// The local rank stays with a task when the group is formed again, so the task keeps its GPU.
int select_gpu(int local_rank) {
  int count = 0;
  CUdevice device = 0;
  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDeviceGetCount(&count));
  check(cuDeviceGet(&device, local_rank % count));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxSetCurrent(context));
  return local_rank % count;
}

}  // namespace

int main() try {
  auto comm = rallypoint::Communicator::join();
  const int gpu = select_gpu(comm.local_rank());

  std::vector<float> gradient(1 << 16, static_cast<float>(comm.rank() + 1));
  const std::size_t size = gradient.size() * sizeof(float);
  CUstream stream = nullptr;
  CUdeviceptr memory = 0;
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  check(cuMemAlloc(&memory, size));
  check(cuMemcpyHtoDAsync(memory, gradient.data(), size, stream));

  // Runs after the copy, as it is on the same stream. The host does not wait for it.
  rallypoint::CallOptions on_gpu;
  on_gpu.cuda = rallypoint::Cuda{gpu, stream};
  auto* on_device = reinterpret_cast<float*>(memory);
  comm.allreduce(on_device, gradient.size(), rallypoint::Op::mean, on_gpu);

  // Unlike cuStreamSynchronize, this has a deadline, and throws if a rank has died or made a different call.
  comm.synchronize();

  check(cuMemcpyDtoH(gradient.data(), memory, size));
  std::printf("rank %d on GPU %d: the mean is %g\n", comm.rank(), gpu, static_cast<double>(gradient.back()));
  check(cuMemFree(memory));
  comm.leave();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
