#include "tests/device/stand_in/operation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "tests/device/half_floats.hpp"
#include "tests/device/stand_in/machine.hpp"

namespace stand_in {
namespace {

using Kind = Operation::Kind;
using Blocks = std::vector<const std::byte*>;

template <class Number>
Number combine(Number left, Number right, ncclRedOp_t op) {
  if constexpr (std::is_floating_point_v<Number>) {
    if (op == ncclMax || op == ncclMin) return op == ncclMax ? std::fmax(left, right) : std::fmin(left, right);
    return op == ncclProd ? left * right : left + right;
  } else {
    if (op == ncclMax || op == ncclMin) return op == ncclMax ? std::max(left, right) : std::min(left, right);
    const auto first = std::uint64_t{static_cast<std::make_unsigned_t<Number>>(left)};
    const auto second = std::uint64_t{static_cast<std::make_unsigned_t<Number>>(right)};
    return static_cast<Number>(op == ncclProd ? first * second : first + second);
  }
}

template <class Stored, class Number = Stored>
void reduce_as(std::byte* output, const Blocks& blocks, std::size_t count, ncclRedOp_t op) {
  // NCCL scales the terms of a mean first, and keeps every step in the elements' own type.
  const auto rounded = [](auto value) { return static_cast<Number>(static_cast<Stored>(value)); };
  for (std::size_t offset = 0; offset < count * sizeof(Stored); offset += sizeof(Stored)) {
    Stored stored{};
    Number total{};
    for (const std::byte* block : blocks) {
      std::memcpy(&stored, block + offset, sizeof stored);
      auto term = static_cast<Number>(stored);
      if (op == ncclAvg) term = rounded(term * rounded(Number{1} / static_cast<Number>(blocks.size())));
      total = block == blocks[0] ? term : rounded(combine(total, term, op));
    }
    stored = static_cast<Stored>(total);
    std::memcpy(output + offset, &stored, sizeof stored);
  }
}

struct ElementType {
  ncclDataType_t type;
  std::size_t size;
  void (*reduce)(std::byte*, const Blocks&, std::size_t, ncclRedOp_t);
};

const ElementType& element_type(ncclDataType_t type) {
  static constexpr std::array<ElementType, 10> known{{
      {ncclInt8, 1, reduce_as<std::int8_t>},
      {ncclUint8, 1, reduce_as<std::uint8_t>},
      {ncclInt32, 4, reduce_as<std::int32_t>},
      {ncclUint32, 4, reduce_as<std::uint32_t>},
      {ncclInt64, 8, reduce_as<std::int64_t>},
      {ncclUint64, 8, reduce_as<std::uint64_t>},
      {ncclFloat16, 2, reduce_as<Float16, float>},
      {ncclBfloat16, 2, reduce_as<BFloat16, float>},
      {ncclFloat32, 4, reduce_as<float>},
      {ncclFloat64, 8, reduce_as<double>},
  }};
  const auto* found = std::ranges::find(known, type, &ElementType::type);
  require(found != known.end(), "a type is one that NCCL has");
  return *found;
}

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace

std::size_t Operation::block_size() const { return header.count * element_type(header.type).size; }

std::size_t Operation::input_size() const {
  if (header.kind == Kind::broadcast && rank != header.root) return 0;
  return block_size() * (header.kind == Kind::reduce_scatter ? world_size : 1);
}

std::size_t Operation::output_size() const {
  if (header.kind == Kind::reduce && rank != header.root) return 0;
  return block_size() * (header.kind == Kind::allgather ? world_size : 1);
}

Route Operation::route() const {
  constexpr std::size_t most_bytes_by_tree = 64U << 10U;
  return header.kind == Kind::allreduce && block_size() <= most_bytes_by_tree ? Route::tree : Route::ring;
}

void Operation::check(int device) const {
  require(header.op >= ncclSum && header.op <= ncclAvg, "an operator is one that NCCL has");
  require(header.root >= 0 && header.root < world_size, "a root is in range");
  const std::uintptr_t from = address_of(input);
  const std::uintptr_t to = address_of(output);
  for (const auto& [address, size] : {std::pair(from, input_size()), std::pair(to, output_size())}) {
    if (size == 0) continue;
    device_bytes(address, size);
    const Memory memory = memory_at(address).value_or(Memory{});
    require(memory.managed || memory.device == device, "a buffer is on the communicator's device");
  }
  if (input_size() == 0 || output_size() == 0 || from >= to + output_size() || to >= from + input_size()) return;
  const std::size_t own_block = rank * block_size();
  require(from + (header.kind == Kind::reduce_scatter ? own_block : 0) ==
              to + (header.kind == Kind::allgather ? own_block : 0),
          "buffers overlap only at this rank's offset");
}

Bytes Operation::begin() const {
  Bytes message = to_bytes(header);
  if (const std::size_t size = input_size(); size != 0) {
    message.resize(sizeof header + size);
    std::memcpy(message.data() + sizeof header, device_bytes(address_of(input), size), size);
  }
  if (const std::size_t size = output_size(); size != 0)
    std::memset(device_bytes(address_of(output), size), 0xdb, size);
  return message;
}

bool Operation::matches(const std::vector<Bytes>& messages) const {
  const Bytes own = to_bytes(header);
  return std::ranges::all_of(messages, [&](const Bytes& message) {
    return message.size() >= own.size() && std::equal(own.begin(), own.end(), message.begin());
  });
}

void Operation::complete(const std::vector<Bytes>& messages) const {
  if (output_size() == 0) return;
  std::byte* result = device_bytes(address_of(output), output_size());
  const std::size_t offset = sizeof header + (header.kind == Kind::reduce_scatter ? rank * block_size() : 0);
  Blocks blocks;
  for (const Bytes& message : messages) blocks.push_back(message.data() + offset);
  if (header.kind == Kind::broadcast) {
    std::memcpy(result, blocks[header.root], block_size());
  } else if (header.kind == Kind::allgather) {
    for (const std::byte* block : blocks) result = std::copy_n(block, block_size(), result);
  } else {
    element_type(header.type).reduce(result, blocks, header.count, header.op);
  }
}

}  // namespace stand_in
