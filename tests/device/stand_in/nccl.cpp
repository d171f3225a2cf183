// The stand-in for libnccl.so.2.
#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <string_view>
#include <thread>
#include <utility>

#include "tests/device/stand_in/communicator.hpp"

using stand_in::Communicator;
using stand_in::has_fault;
using stand_in::Operation;
using stand_in::require;

namespace {

std::mutex communicators_mutex;

std::list<Communicator>& communicators() {
  static auto& all = *new std::list<Communicator>;
  return all;
}

bool have_all_ended() {
  const std::lock_guard lock(communicators_mutex);
  return std::ranges::all_of(communicators(), &Communicator::has_ended);
}

struct ThreadState {
  int open_groups = 0;
  Communicator* grouped = nullptr;
  bool spoiled = false;

  ~ThreadState() { require(open_groups == 0, "a group is ended on the thread that started it"); }
};
thread_local ThreadState this_thread;

Communicator& communicator_of(ncclComm_t handle) {
  require(!this_thread.spoiled, "a thread whose init failed at once makes no more calls");
  require(handle != nullptr, "a handle is not null");
  return *reinterpret_cast<Communicator*>(handle);
}

Communicator& outside_groups(ncclComm_t handle) {
  require(this_thread.open_groups == 0, "only collectives are called inside a group");
  return communicator_of(handle);
}

std::atomic<int> launches;

ncclResult_t launch(Communicator& communicator) {
  ++launches;
  return communicator.launch();
}

/// NCCL calls some of its own exports through the dynamic linker, which prefers a copy that was loaded globally.
void require_one_copy() {
  Dl_info own{};
  Dl_info global{};
  dladdr(&launches, &own);
  void* const exported = dlsym(RTLD_DEFAULT, "ncclGetVersion");
  require(exported == nullptr || (dladdr(exported, &global) != 0 && global.dli_fbase == own.dli_fbase),
          "a process holds one NCCL");
}

ncclResult_t submit(const Operation& operation, ncclComm_t handle, cudaStream_t stream) {
  Communicator& communicator = communicator_of(handle);
  communicator.add(operation, stream);
  if (this_thread.open_groups == 0) return launch(communicator);
  this_thread.grouped = &communicator;
  return ncclSuccess;
}

int stand_in_version() {
  if (has_fault("old_version")) return 22105;
  if (has_fault("new_version")) return 23007;
  return has_fault("other_version") ? 22703 : 22809;
}

void check_config(const ncclConfig_t* config) {
  require(config != nullptr && config->magic == 0xcafebeef && config->version >= 22602 &&
              config->size >= offsetof(ncclConfig_t, trafficClass) + sizeof config->trafficClass,
          "a config has a valid size, magic and version");
  require(config->blocking == 0, "a communicator is non-blocking");
  const std::array rest{config->cgaClusterSize, config->minCTAs, config->maxCTAs, config->splitShare,
                        config->trafficClass};
  require(config->netName == nullptr && std::ranges::count(rest, NCCL_CONFIG_UNDEF_INT) == std::ssize(rest),
          "a config sets nothing but blocking");
}

// Unlike atexit's handlers, on_exit's do not run at dlclose.
bool exiting = false;

[[gnu::constructor]] void watch_for_exit() {
  // A preloaded copy cannot be unloaded, and its destructor runs before any handler that it registers.
  const char* preloaded = secure_getenv("LD_PRELOAD");
  exiting = preloaded != nullptr && std::string_view(preloaded).find("libnccl") != std::string_view::npos;
  on_exit([](int, void*) { exiting = true; }, nullptr);
}

[[gnu::destructor]] void check_at_unload() {
  require(exiting, "the library is never unloaded");
  require(have_all_ended(), "no communicator is left at exit");
}

}  // namespace

extern "C" {

int ncclStandInLaunches() { return launches; }

ncclResult_t ncclGetVersion(int* version) {
  *version = stand_in_version();
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclRemoteError) return "a remote error";
  return result < ncclNumResults ? "an injected error" : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  require_one_copy();
  if (has_fault("id_fails")) return ncclInvalidUsage;
  *id = stand_in::make_id();
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int world_size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  require(!this_thread.spoiled, "a thread whose init failed at once makes no more calls");
  require(this_thread.open_groups == 0, "only collectives are called inside a group");
  this_thread.spoiled = has_fault("init_fails");
  if (this_thread.spoiled) return ncclUnhandledCudaError;
  check_config(config);
  stand_in::Hello hello{rank, world_size, stand_in_version()};
  const char* host = secure_getenv("NCCL_HOSTID");
  const bool may_share = hello.version >= 23003 && secure_getenv("NCCL_MULTI_RANK_GPU_ENABLE") != nullptr;
  std::snprintf(hello.place.data(), hello.place.size(), "%d %d %s", stand_in::current_device(), may_share ? rank : 0,
                host != nullptr ? host : "");
  const std::lock_guard lock(communicators_mutex);
  *comm = reinterpret_cast<ncclComm_t>(&communicators().emplace_back(id, hello));
  return stand_in::random_below(2) == 0 ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = outside_groups(comm).poll();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return outside_groups(comm).finalize(); }

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm != nullptr) outside_groups(comm).destroy();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  outside_groups(comm).abort();
  // NCCL's abort frees device memory, which waits for the kernels of the other communicators.
  while (has_fault("aborts_wait_for_each_other") && !have_all_ended()) std::this_thread::yield();
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++this_thread.open_groups;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require(this_thread.open_groups > 0, "a group is ended on the thread that started it");
  if (--this_thread.open_groups > 0 || this_thread.grouped == nullptr) return ncclSuccess;
  return launch(*std::exchange(this_thread.grouped, nullptr));
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit({{count, Operation::Kind::allreduce, type, op}, input, output}, comm, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return submit({{count, Operation::Kind::reduce, type, op, root}, input, output}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return submit({{count, Operation::Kind::reduce_scatter, type, op}, input, output}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit({{count, Operation::Kind::broadcast, type, ncclSum, root}, input, output}, comm, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return submit({{count, Operation::Kind::allgather, type}, input, output}, comm, stream);
}
}
