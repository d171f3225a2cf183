#include "worker/transport/tcp/tcp_shuffler.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include "common/base/byte_units.hpp"

namespace rallypoint::detail {
namespace {

/// About the most that the top of the tree holds at once.
constexpr std::size_t most_routed_bytes = 32 * mebibyte;
/// How many ranks one sends to at a time.
constexpr int ranks_at_a_time = 16;

/// The longest block that is routed. Beyond it, the detour costs more than the messages that it saves.
std::size_t routed_limit(const Blocks& blocks) {
  const std::size_t ranks = blocks.outgoing.size();
  return std::clamp<std::size_t>(most_routed_bytes / (blocks.has_root ? ranks : ranks * ranks), 16,
                                 blocks.has_root ? 16 * kibibyte : 2 * kibibyte);
}

/// Starts a routed block.
struct Parcel {
  std::uint32_t from_rank;
  std::uint32_t to_position;
  std::uint32_t size;
};

/// The positions under a rank in the tree, its own included. They start what it sends upwards.
struct Subtree {
  std::uint32_t begin;
  std::uint32_t end;
};

template <class T>
T take(std::span<const std::byte>& bytes) {
  T value{};
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return value;
}

int rank_of(const TeamSlot& slot, int member) {
  const std::vector<int> neighbours = slot.shape.neighbours(slot.member);
  return slot.neighbour_ranks.at(std::ranges::find(neighbours, member) - neighbours.begin());
}

class TcpShuffler final : public Shuffler {
 public:
  TcpShuffler(const Placement& placement, ShuffleSupport support, CallContext& context, const Bell& bell)
      : placement_(placement), support_(std::move(support)), context_(context), bell_(bell) {}

  void shuffle(const Blocks& blocks) override {
    const std::size_t limit = routed_limit(blocks);
    // Where every rank sends to every other anyway, all hear all without the tree.
    if (placement_.world_size == 2 || (blocks.is_full && blocks.longest > limit)) return send_directly(blocks, 0);
    route(blocks, limit);
    if (blocks.longest > limit) send_directly(blocks, limit + 1);
  }

 private:
  struct Arriving {
    Link* link;
    ByteSpan room;
  };
  /// A neighbour in the tree, and the parcels for it.
  struct Branch {
    Link* link = nullptr;
    Subtree subtree{};
    Bytes parcels{};
  };

  [[nodiscard]] MessageHeader header_for(std::uint64_t length) const {
    return {.length = length, .signature = context_.signature, .claims = context_.claims};
  }

  void start_send(Link* link, std::span<const std::byte> body) {
    link->begin_send(header_for(body.size()), body);
    sending_.push_back(link);
  }

  void start_receive(Link* link, ByteSpan room) {
    link->begin_receive(header_for(room.size()));
    arriving_.push_back({link, room});
  }

  bool move_some() {
    bool moved = false;
    for (Link* link : sending_) moved = link->send_some() || moved;
    for (auto& [link, room] : arriving_) {
      const std::size_t before = room.size();
      moved = link->receive_some(room) || moved;
      bytes_arrived_ += before - room.size();
    }
    return moved;
  }

  void sleep(Duration limit) {
    for (Link* link : sending_) link->watch_output(watched_, limit);
    for (const auto& [link, room] : arriving_) link->watch_input(watched_, limit);
    bell_.sleep(watched_, limit);
  }

  void advance() {
    context_.waiter.wait_until([this] { return move_some(); }, [this](Duration limit) { sleep(limit); });
    context_.waiter.note_progress(std::exchange(bytes_arrived_, 0));
    std::erase_if(sending_, [](const Link* link) { return !link->sending(); });
    std::erase_if(arriving_, [this](const Arriving& each) {
      if (each.link->receiving()) return false;
      // Two ranks that each agree with our claims may still differ from each other.
      if (!each.link->claims_received().agrees_with(context_.claims)) {
        throw PeerFault(PeerFault::Kind::disagreed, each.link->rank());
      }
      context_.claims.adopt(each.link->claims_received());
      return true;
    });
  }

  void complete() {
    while (!sending_.empty() || !arriving_.empty()) advance();
  }

  /// Sends the blocks of at least `shortest` bytes.
  void send_directly(const Blocks& blocks, std::size_t shortest) {
    const int size = placement_.world_size;
    direct_.resize(size);
    std::vector<int> unlinked;
    for (int rank = 0; rank < size; ++rank) {
      const bool is_needed = std::max(blocks.outgoing[rank].size(), blocks.incoming[rank].size()) >= shortest;
      if (is_needed && rank != placement_.rank && direct_[rank] == nullptr) unlinked.push_back(rank);
    }
    if (!unlinked.empty()) {
      for (Link* link : support_.links_to(unlinked)) direct_[link->rank()] = link;
    }
    for (int distance = 1; distance < size; ++distance) {
      const int to = (placement_.rank + distance) % size;
      const int from = (placement_.rank + size - distance) % size;
      if (blocks.outgoing[to].size() >= shortest) start_send(direct_[to], blocks.outgoing[to]);
      if (blocks.incoming[from].size() >= shortest) start_receive(direct_[from], blocks.incoming[from]);
      if (distance % ranks_at_a_time == 0) complete();
    }
    complete();
  }

  // The hosts' trees hang from the tree of their leaders, so the children's subtrees come in the order of positions.
  void find_branches() {
    std::vector<int> ranks;
    const TeamSlot& local = placement_.local;
    const TeamSlot& hosts = placement_.hosts;
    for (const int child : local.shape.children(local.member)) ranks.push_back(rank_of(local, child));
    if (local.member == 0) {
      for (const int child : hosts.shape.children(hosts.member)) ranks.push_back(rank_of(hosts, child));
    }
    for (Link* link : support_.links_to(ranks)) children_.push_back({link});
    const TeamSlot& above = local.member != 0 ? local : hosts;
    if (above.member == 0) return;
    parent_.link = support_.links_to(std::array{rank_of(above, above.shape.parent(above.member))}).front();
  }

  void route(const Blocks& blocks, std::size_t limit) {
    const std::span<const int> positions = support_.positions();
    if (children_.empty() && parent_.link == nullptr) find_branches();
    const auto own = static_cast<std::uint32_t>(placement_.position);
    Subtree subtree{own, own + 1};
    inbox_.resize(children_.size());
    for (std::size_t index = 0; index < children_.size(); ++index) {
      Branch& child = children_[index];
      std::span<const std::byte> arrived = receive_parcels(child.link, inbox_[index]);
      child.subtree = take<Subtree>(arrived);
      child.parcels.clear();
      subtree.end = child.subtree.end;
    }
    parent_.parcels.assign(bytes_of(subtree).begin(), bytes_of(subtree).end());
    for (const Bytes& arrived : inbox_) sort(std::span(arrived).subspan(sizeof(Subtree)), blocks);
    for (std::size_t rank = 0; rank < blocks.outgoing.size(); ++rank) {
      const std::span<const std::byte> block = blocks.outgoing[rank];
      if (block.empty() || block.size() > limit) continue;
      pass_on({static_cast<std::uint32_t>(placement_.rank), static_cast<std::uint32_t>(positions[rank]),
               static_cast<std::uint32_t>(block.size())},
              block);
    }
    if (parent_.link != nullptr) {
      start_send(parent_.link, parent_.parcels);
      complete();
      sort(receive_parcels(parent_.link, from_parent_), blocks);
    }
    for (const Branch& child : children_) start_send(child.link, child.parcels);
    complete();
  }

  std::span<const std::byte> receive_parcels(Link* link, Bytes& room) {
    link->begin_receive(header_for(Link::any_length));
    arriving_.push_back({link, {}});
    while (!link->length_arriving()) advance();
    room.resize(*link->length_arriving());
    if (!arriving_.empty()) arriving_.front().room = room;
    complete();
    return room;
  }

  void sort(std::span<const std::byte> parcels, const Blocks& blocks) {
    while (!parcels.empty()) {
      const auto parcel = take<Parcel>(parcels);
      const std::span<const std::byte> block = parcels.first(parcel.size);
      parcels = parcels.subspan(parcel.size);
      if (std::cmp_not_equal(parcel.to_position, placement_.position)) {
        pass_on(parcel, block);
        continue;
      }
      const ByteSpan target = blocks.incoming.at(parcel.from_rank);
      if (target.size() != block.size())
        throw PeerFault(PeerFault::Kind::disagreed, static_cast<int>(parcel.from_rank));
      copy_bytes(target.data(), block.data(), block.size());
    }
  }

  void pass_on(Parcel parcel, std::span<const std::byte> block) {
    const auto child = std::ranges::find_if(children_, [&](const Branch& each) {
      return each.subtree.begin <= parcel.to_position && parcel.to_position < each.subtree.end;
    });
    Bytes& parcels = (child == children_.end() ? parent_ : *child).parcels;
    parcels.insert(parcels.end(), bytes_of(parcel).begin(), bytes_of(parcel).end());
    parcels.insert(parcels.end(), block.begin(), block.end());
  }

  const Placement& placement_;
  ShuffleSupport support_;
  CallContext& context_;
  const Bell& bell_;

  std::vector<Link*> sending_;
  std::vector<Arriving> arriving_;
  std::vector<pollfd> watched_;
  std::size_t bytes_arrived_ = 0;
  /// By rank; null until it is needed.
  std::vector<Link*> direct_;

  std::vector<Branch> children_;
  Branch parent_;
  /// What each child has sent.
  std::vector<Bytes> inbox_;
  Bytes from_parent_;
};

}  // namespace

std::unique_ptr<Shuffler> make_tcp_shuffler(const Placement& placement, ShuffleSupport support, CallContext& context,
                                            const Bell& bell) {
  return std::make_unique<TcpShuffler>(placement, std::move(support), context, bell);
}

}  // namespace rallypoint::detail
