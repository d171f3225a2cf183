#pragma once

#include <fmt/format.h>
#include <rallypoint/tracker.hpp>
#include <rallypoint/worker.hpp>

#include <latch>
#include <thread>

#include "tests/api/helpers.hpp"

/// Groups whose ranks are threads.
namespace rallypoint::testing {

inline WorkerSettings solo() { return WorkerSettings::from_json(R"({"backend": "solo"})"); }

/// Runs `body(comm, rank)` on a thread for each rank, and returns the tracker's verdict where there is one.
template <class Body>
std::string in_group(const std::string& backend, int size, const Body& body, int max_restarts = 0) {
  const Environment nothing_inherited;
  std::optional<Tracker> tracker;
  if (backend == "tracker") {
    tracker.emplace(TrackerSettings::from_json(
        fmt::format(R"({{"workers": {}, "host": "127.0.0.1", "max_restarts": {}}})", size, max_restarts)));
  }
  // A failure that came sooner would end the others' join, and not the call under test.
  std::latch all_joined(size);
  std::vector<std::jthread> threads(static_cast<std::size_t>(size));
  for (int rank = 0; rank < size; ++rank) {
    WorkerSettings settings = WorkerSettings::from_json(tracker ? tracker->worker_args() : "");
    settings.backend = backend;
    settings.task_id = std::to_string(rank);
    settings.in_memory_world_size = size;
    settings.in_memory_rank = rank;
    threads[static_cast<std::size_t>(rank)] = std::jthread([settings, rank, &body, &all_joined] {
      CHECK(error_of([&] {
              Communicator comm = Communicator::join(settings);
              all_joined.arrive_and_wait();
              body(comm, rank);
            }) == "no error");
    });
  }
  threads.clear();
  return error_of([&] {
    if (tracker) tracker->wait();
  });
}

template <class Body>
void on_every_backend(const Body& body) {
  for (const std::string backend : {"solo", "in-memory", "tracker"}) {
    CAPTURE(backend);
    CHECK(in_group(backend, backend == "solo" ? 1 : 3, body) == "no error");
  }
}

/// For scenarios that end the job.
template <class Body>
void in_groups_of_three(const Body& body) {
  in_group("in-memory", 3, body);
  CHECK(in_group("tracker", 3, body) != "no error");
}

}  // namespace rallypoint::testing
