#pragma once

#include <rallypoint/worker.hpp>

#include <vector>

#include "link_figures.hpp"

namespace rallypoint::cli {

/// Measures the link to one other rank at a time.
class LinkProbe {
 public:
  /// Each bandwidth takes about `budget`, whatever the link's speed.
  explicit LinkProbe(Seconds budget) : budget_(budget) {}

  /// Both members of `pair` call it, and get the same figures.
  LinkFigures measure(Communicator& pair);

 private:
  enum class Way { collective, one_flow };

  double round_trip(Communicator& pair) const;
  double bandwidth(Communicator& pair, int sender, Way way, double round_trip);
  double time_transfer(Communicator& pair, int sender, Way way, std::size_t bytes);

  Seconds budget_;
  std::vector<char> buffer_;
};

}  // namespace rallypoint::cli
