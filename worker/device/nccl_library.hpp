#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <string>
#include <string_view>

namespace rallypoint::detail {

/// The build option `nccl`: "dlopen", "link" or "disabled".
std::string_view nccl_mode();

/// The part of libnccl.so.2 that we use, declared here because nccl.h needs the CUDA toolkit.
struct NcclLibrary {
  /// Earlier releases can block in a non-blocking call, or hang in abort.
  static constexpr int oldest_version = 22602;

  using Result = int;
  static constexpr Result success = 0;
  static constexpr Result remote_error = 6;
  static constexpr Result in_progress = 7;

  enum class Type { int8, uint8, int32, uint32, int64, uint64, float16, float32, float64, bfloat16 };
  enum class Reduction { sum, product, max, min, average };

  struct UniqueId {
    std::array<std::byte, 128> bytes{};
  };

  /// ncclConfig_t as of the oldest version, with nothing set but `blocking`. Later releases default the rest.
  struct Config {
    static constexpr int unset = INT_MIN;
    std::size_t size = sizeof(Config);
    unsigned magic = 0xcafebeef;
    unsigned version = oldest_version;
    int blocking = 0;
    int cga_cluster_size = unset;
    int min_ctas = unset;
    int max_ctas = unset;
    const char* net_name = nullptr;
    int split_share = unset;
    int traffic_class = unset;
  };

  std::string path{};
  int version = 0;

  const char* (*error_string)(Result){};
  const char* (*last_error)(void* comm){};
  Result (*get_unique_id)(UniqueId*){};
  Result (*init)(void** comm, int world_size, UniqueId, int rank, Config*){};
  Result (*get_state)(void* comm, Result* state){};
  Result (*finalize)(void* comm){};
  Result (*destroy)(void* comm){};
  Result (*abort)(void* comm){};
  Result (*group_start)(){};
  Result (*group_end)(){};
  Result (*allreduce)(const void* in, void* out, std::size_t count, Type, Reduction, void* comm, void* stream){};
  Result (*reduce)(const void* in, void* out, std::size_t count, Type, Reduction, int root, void* comm, void* stream){};
  Result (*reduce_scatter)(const void* in, void* out, std::size_t count, Type, Reduction, void* comm, void* stream){};
  Result (*broadcast)(const void* in, void* out, std::size_t count, Type, int root, void* comm, void* stream){};
  Result (*allgather)(const void* in, void* out, std::size_t count, Type, void* comm, void* stream){};

  /// Searches unless `nccl_path` names the library or its directory. Throws `device`, listing what it tried.
  static NcclLibrary load(const std::string& nccl_path);

  /// `action` completes "NCCL could not ...".
  [[nodiscard]] std::string explain(Result result, std::string_view action) const;
  /// Starts a listener that lasts until the id is used, so make none to spare.
  [[nodiscard]] UniqueId make_unique_id() const;
};

}  // namespace rallypoint::detail
