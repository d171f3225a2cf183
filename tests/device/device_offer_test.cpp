#include "common/device/device_offer.hpp"

#include <doctest/doctest.h>

#include <vector>

namespace rallypoint::detail {
namespace {

Failure conflict_among(const std::vector<DeviceOffer>& offers) {
  std::vector<WorkerId> ranks(offers.size());
  for (int rank = 0; WorkerId & who : ranks) who.rank = rank++;
  return compare_offers(offers, ranks).value_or(Failure{.message = "none"});
}

TEST_CASE("ranks with one version and their own GPUs, or none, have no conflict") {
  CHECK(conflict_among({{"id", 22809, "a"}, {"", 22809, "b"}, {"", 22809, ""}, {"", 22809, ""}}).message == "none");
}

TEST_CASE("the rarer version is blamed, even on rank 0") {
  const Failure odd = conflict_among({{"id", 22703, "a"}, {"", 22809, "b"}, {"", 22809, "c"}});
  CHECK(odd.code == ErrorCode::mismatch);
  CHECK(odd.rank == 0);
  CHECK(odd.other_rank == 1);
  CHECK(odd.message.starts_with("rank 0 has NCCL 2.27.3, but rank 1 has 2.28.9"));
}

TEST_CASE("of two versions that are equally common, rank 0's is the usual one") {
  CHECK(conflict_among({{"id", 22809, "a"}, {"", 22703, "b"}}).rank == 1);
}

TEST_CASE("both ranks on a shared GPU are named") {
  const Failure shared = conflict_among({{"id", 22809, "a"}, {"", 22809, "b"}, {"", 22809, "c"}, {"", 22809, "b"}});
  CHECK(shared.code == ErrorCode::device);
  CHECK(shared.rank == 3);
  CHECK(shared.other_rank == 1);
}

TEST_CASE("versions from before and after NCCL changed its code read correctly") {
  CHECK(describe_nccl_version(2708) == "2.7.8");
  CHECK(describe_nccl_version(23007) == "2.30.7");
}

}  // namespace
}  // namespace rallypoint::detail
