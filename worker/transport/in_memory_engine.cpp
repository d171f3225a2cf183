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
  /// By sender and receiver: a piece of a block. Only for a group that fits in no exchange.
  std::vector<std::vector<Bytes>> pieces;
};

namespace {

/// Copies blocks by way of memory that the group owns. A thread could read another's buffer, but not once that thread's
/// call has failed and returned.
class HeapShuffler final : public Shuffler {
 public:
  HeapShuffler(InMemoryTransport& group, CallContext& context, std::function<void()> barrier)
      : pieces_(group.pieces), context_(context), barrier_(std::move(barrier)) {}

  void shuffle(const Blocks& blocks) override {
    const std::size_t piece_bytes = std::max<std::size_t>(64, mebibyte / pieces_.size());
    std::vector<Bytes>& mine = pieces_[context_.rank];
    mine.resize(pieces_.size());
    std::size_t offset = 0;
    do {
      for (std::size_t rank = 0; rank < pieces_.size(); ++rank) {
        const auto part = clip(blocks.outgoing[rank], offset, piece_bytes);
        mine[rank].assign(part.begin(), part.end());
      }
      barrier_();
      for (std::size_t rank = 0; rank < pieces_.size(); ++rank) {
        const ByteSpan part = clip(blocks.incoming[rank], offset, piece_bytes);
        copy_bytes(part.data(), pieces_[rank][context_.rank].data(), part.size());
        context_.count(mine[rank].size(), part.size());
      }
      barrier_();
      offset += piece_bytes;
    } while (offset < blocks.longest);
  }

 private:
  std::vector<std::vector<Bytes>>& pieces_;
  CallContext& context_;
  std::function<void()> barrier_;
};

/// Threads run the very collectives that the processes of one host do.
class InMemoryEngine final : public Engine {
 public:
  InMemoryEngine(std::shared_ptr<InMemoryTransport> group, const Placement& placement, ProgressCheck check_progress)
      : group_(std::move(group)),
        context_{.rank = placement.rank, .waiter = Waiter(std::move(check_progress))},
        teams_(group_->memory.get(), placement, context_),
        hierarchy_(placement, teams_.take_levels(), nullptr, make_shuffler()) {}

  void perform(const Operation& operation) override {
    context_.begin_call(operation.call, operation.may_spin);
    hierarchy_.perform(operation);
  }

  void close(const std::optional<Failure>& cause) noexcept override { teams_.leave(cause); }

  void interrupt() noexcept override {
    context_.waiter.interrupt();
    teams_.wake_all();
  }

  void add_traffic(Activity& activity) const override { context_.add_traffic(activity); }

 private:
  std::unique_ptr<Shuffler> make_shuffler() {
    if (std::unique_ptr<Shuffler> shuffler = teams_.take_shuffler()) return shuffler;
    return std::make_unique<HeapShuffler>(*group_, context_, [this] { hierarchy_.perform({}); });
  }

  std::shared_ptr<InMemoryTransport> group_;
  CallContext context_;
  ShmTeams teams_;
  Hierarchy hierarchy_;
};

}  // namespace

std::shared_ptr<InMemoryTransport> make_in_memory_transport(int world_size) {
  return std::make_shared<InMemoryTransport>(
      InMemoryTransport{.shape = {.size = world_size, .cpus = usable_cpus()},
                        .memory = map_private_memory(ShmTeams::bytes_for(world_size)),
                        .pieces = std::vector<std::vector<Bytes>>(world_size)});
}

std::unique_ptr<Engine> make_in_memory_engine(std::shared_ptr<InMemoryTransport> group, int rank,
                                              ProgressCheck check_progress) {
  const Placement placement{.rank = rank,
                            .world_size = group->shape.size,
                            .local_world_size = group->shape.size,
                            .position = rank,
                            .local = {.shape = group->shape, .member = rank},
                            .rails = std::min(group->shape.size, most_rails)};
  return std::make_unique<InMemoryEngine>(std::move(group), placement, std::move(check_progress));
}

}  // namespace rallypoint::detail
