#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tests/device/stand_in/nvidia.hpp"

/// How the stand-in's ranks reach each other: over loopback, through a thread in the process that made the id.
namespace stand_in {

using Bytes = std::vector<std::byte>;

struct Hello {
  int rank = 0;
  int world_size = 0;
  int version = 0;
  /// Host identity and GPU.
  std::array<char, 128> place{};
};

/// Each has a hub of its own. Init and all data go by the first; on the others ranks only meet, to connect.
enum class Route { data, tree, ring };

/// Starts the hubs.
ncclUniqueId make_id();

class HubLink {
 public:
  HubLink(const ncclUniqueId& id, const Hello& hello, Route route);
  HubLink(const HubLink&) = delete;
  HubLink& operator=(const HubLink&) = delete;
  ~HubLink();

  /// Once every rank has sent one message, each receives them all. The hello is the first.
  void send(const Bytes& message) const;
  /// Whether `receive` would return without waiting for another rank.
  [[nodiscard]] bool has_answer() const;
  /// Nothing if the hub is gone. If another rank is gone this waits for ever, as NCCL may.
  [[nodiscard]] std::optional<std::vector<Bytes>> receive() const;
  /// Ends a `receive` on another thread.
  void cut() const;

 private:
  int socket_;
  int world_size_;
};

template <class T>
Bytes to_bytes(const T& value) {
  const auto* first = reinterpret_cast<const std::byte*>(&value);
  return {first, first + sizeof value};
}

}  // namespace stand_in
