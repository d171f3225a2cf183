#include <rallypoint/worker.hpp>

#include <memory>
#include <utility>

#include "worker/algorithms/hierarchy.hpp"
#include "worker/transport/engine.hpp"
#include "worker/transport/shm/host_memory.hpp"
#include "worker/transport/shm/shm_team.hpp"

namespace rallypoint::detail {

struct InMemoryTransport {
  TeamShape shape;
  Mapping memory;
};

namespace {

/// Threads run the very collectives that the processes of one host do.
class InMemoryEngine final : public Engine {
 public:
  InMemoryEngine(std::shared_ptr<InMemoryTransport> group, const Placement& placement, ProgressCheck check_progress)
      : group_(std::move(group)),
        context_{.rank = placement.rank, .waiter = Waiter(std::move(check_progress))},
        teams_(group_->memory.get(), placement, context_),
        hierarchy_(placement, teams_.take_levels()) {}

  void start() override {}

  void perform(const Request& request) override {
    context_.begin_call(request.call);
    hierarchy_.perform(request);
  }

  void close(const std::optional<Failure>& cause) noexcept override { teams_.leave(cause); }

  void interrupt() noexcept override {
    context_.waiter.interrupt();
    teams_.wake_all();
  }

  void add_traffic(Activity& activity) const override { context_.add_traffic(activity); }

 private:
  std::shared_ptr<InMemoryTransport> group_;
  CallContext context_;
  ShmTeams teams_;
  Hierarchy hierarchy_;
};

}  // namespace

std::shared_ptr<InMemoryTransport> make_in_memory_transport(int world_size) {
  return std::make_shared<InMemoryTransport>(
      InMemoryTransport{.shape = {.size = world_size, .cpus = usable_cpus()},
                        .memory = map_private_memory(ShmTeams::bytes_for(world_size))});
}

std::unique_ptr<Engine> make_in_memory_engine(std::shared_ptr<InMemoryTransport> group, int rank,
                                              ProgressCheck check_progress) {
  const Placement placement{.rank = rank,
                            .world_size = group->shape.size,
                            .local_world_size = group->shape.size,
                            .position = rank,
                            .local = {.shape = group->shape, .member = rank}};
  return std::make_unique<InMemoryEngine>(std::move(group), placement, std::move(check_progress));
}

}  // namespace rallypoint::detail
