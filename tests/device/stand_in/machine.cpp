#include "tests/device/stand_in/machine.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace stand_in {
namespace {

struct Allocation : Memory {
  std::vector<std::byte> bytes{};
};

struct Machine {
  std::mutex mutex;
  std::map<std::uintptr_t, Allocation> allocations;
  unsigned long long allocations_made = 0;
  std::array<std::mutex, most_gpus> driver_locks;
  std::list<Stream> streams;
  std::map<int, Stream*> default_streams;

  std::pair<const std::uintptr_t, Allocation>* holding(std::uintptr_t address) {
    const auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    auto& found = *std::prev(after);
    return address - found.first < found.second.bytes.size() ? &found : nullptr;
  }
};

Machine& machine() {
  // Never destroyed, since the streams' threads run on during exit.
  static Machine& instance = *new Machine;
  return instance;
}

int number_variable(const char* name, int fallback) {
  const char* value = secure_getenv(name);
  return value != nullptr ? std::stoi(value) : fallback;
}

int seed() { return number_variable("STAND_IN_SEED", getpid()); }

thread_local std::array<int, 16> contexts{-1};
thread_local std::size_t context_depth = 0;

}  // namespace

void broken_rule(std::string_view rule) {
  std::fprintf(stderr, "stand-in: broken rule: %s (STAND_IN_SEED=%d)\n", std::string(rule).c_str(), seed());
  std::_Exit(86);
}

bool has_fault(std::string_view name) {
  const char* faults = secure_getenv("STAND_IN_FAULTS");
  return faults != nullptr &&
         ("," + std::string(faults) + ",").find("," + std::string(name) + ",") != std::string::npos;
}

unsigned random_below(unsigned limit) {
  static std::atomic<std::uint64_t> counter = static_cast<std::uint64_t>(seed()) << 20U;
  const std::uint64_t scrambled = ++counter * 0x9e3779b97f4a7c15U;
  return static_cast<unsigned>((scrambled ^ scrambled >> 29U) * 0xd6e8feb86659fd93U >> 40U) % limit;
}

int gpu_count() { return number_variable("STAND_IN_GPUS", 8); }

int& top_context() { return contexts.at(context_depth); }

void push_context(int context) { contexts.at(++context_depth) = context; }

int pop_context() {
  require(context_depth > 0, "a context is popped only after a push");
  return contexts.at(context_depth--);
}

int current_device() {
  require(top_context() >= 0, "a device must be current");
  return top_context() % most_gpus;
}

std::uintptr_t allocate(std::size_t size, bool managed) {
  // The spare byte keeps an overrun from landing in a neighbour.
  void* pages = mmap(nullptr, size + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(size > 0 && pages != MAP_FAILED, "an allocation has a possible size");
  const auto address = reinterpret_cast<std::uintptr_t>(pages);
  const std::lock_guard lock(machine().mutex);
  machine().allocations[address] = {{current_device(), managed, ++machine().allocations_made},
                                    std::vector<std::byte>(size)};
  return address;
}

void release(std::uintptr_t address) {
  const std::lock_guard lock(machine().mutex);
  // Its pages stay reserved, so that a stale pointer can never become valid again.
  require(machine().allocations.erase(address) == 1, "only a live allocation is freed");
}

void release_all() {
  const std::lock_guard lock(machine().mutex);
  machine().allocations.clear();
}

std::optional<Memory> memory_at(std::uintptr_t address) {
  const std::lock_guard lock(machine().mutex);
  const auto* found = machine().holding(address);
  return found != nullptr ? std::optional<Memory>(found->second) : std::nullopt;
}

std::byte* device_bytes(std::uintptr_t address, std::size_t size) {
  const std::lock_guard lock(machine().mutex);
  auto* found = machine().holding(address);
  require(found != nullptr && found->second.device >= 0, "a buffer is live device memory");
  const std::size_t offset = address - found->first;
  require(size <= found->second.bytes.size() - offset, "a range lies within its allocation");
  return found->second.bytes.data() + offset;
}

void* allocate_pinned(std::size_t size) {
  std::vector<std::byte> bytes(size);
  void* memory = bytes.data();
  const std::lock_guard lock(machine().mutex);
  machine().allocations[reinterpret_cast<std::uintptr_t>(memory)] = {{-1, false, ++machine().allocations_made},
                                                                     std::move(bytes)};
  return memory;
}

bool is_pinned(std::uintptr_t address) { return memory_at(address).value_or(Memory{}).device == -1; }

std::mutex& driver_lock(int device) { return machine().driver_locks.at(device); }

Stream::Stream(int context) : context(context) { std::thread(&Stream::run, this).detach(); }

Stream& Stream::create() {
  current_device();
  const std::lock_guard lock(machine().mutex);
  return machine().streams.emplace_back(top_context());
}

Stream& Stream::find(CUstream handle) {
  const std::lock_guard lock(machine().mutex);
  constexpr std::uintptr_t legacy_stream = 1;
  thread_local std::array<Stream*, most_gpus> own_streams{};
  if (const bool is_own = handle == CU_STREAM_PER_THREAD;
      is_own || reinterpret_cast<std::uintptr_t>(handle) <= legacy_stream) {
    Stream*& stream = is_own ? own_streams.at(current_device()) : machine().default_streams[current_device()];
    if (stream == nullptr) stream = &machine().streams.emplace_back(current_device());
    return *stream;
  }
  auto* stream = reinterpret_cast<Stream*>(handle);
  require(std::ranges::any_of(machine().streams, [&](const Stream& known) { return &known == stream; }),
          "a stream comes from cuStreamCreate");
  return *stream;
}

Stream& Stream::touch(CUstream handle) {
  Stream& stream = find(handle);
  require(stream.launches_in_progress == 0, "a stream is left alone until NCCL has launched onto it");
  return stream;
}

void Stream::wait_for_device() {
  std::vector<Stream*> streams;
  {
    const std::lock_guard lock(machine().mutex);
    for (Stream& stream : machine().streams) streams.push_back(&stream);
  }
  for (Stream* stream : streams) {
    if (stream->device == current_device()) stream->wait(stream->end());
  }
}

std::uint64_t Stream::add(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_all();
  return completed_ + tasks_.size();
}

std::uint64_t Stream::end() {
  const std::lock_guard lock(mutex_);
  return completed_ + tasks_.size();
}

bool Stream::has_passed(std::uint64_t position) {
  const std::lock_guard lock(mutex_);
  return completed_ >= position;
}

void Stream::wait(std::uint64_t position) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return completed_ >= position; });
}

void Stream::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !tasks_.empty(); });
    const std::function<void()>& task = tasks_.front();
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(random_below(100)));
    task();
    lock.lock();
    tasks_.pop_front();
    ++completed_;
    changed_.notify_all();
  }
}

}  // namespace stand_in
