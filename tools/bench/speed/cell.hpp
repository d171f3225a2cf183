#pragma once

#include <algorithm>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "library.hpp"

namespace bench {

/// A collective and a size, such as "allreduce:1024", with its buffers and the result that they must come to hold.
class Cell {
 public:
  Cell(Library& library, const std::string& name)
      : library_(library),
        collective_(name.substr(0, name.find(':'))),
        values_(std::stoul(name.substr(name.find(':') + 1)) / sizeof(float)),
        result_(values_),
        call_(prepare()) {}

  void call() { call_(calls_++); }
  [[nodiscard]] long calls() const { return calls_; }

  /// A batch of broadcasts has every root once.
  [[nodiscard]] long least_batch() const { return collective_ == "broadcast" ? library_.size() : 2; }

  void fill() {
    const int rank = library_.rank();
    const auto count = static_cast<int>(values_.size());
    for (int i = 0; i < count; ++i) values_[i] = value(i, rank);
    std::ranges::fill(received_, -1.0F);
  }

  /// Checks every element, after `fill` and one call.
  void verify() const {
    const int rank = library_.rank();
    const int size = library_.size();
    const auto root = static_cast<int>((calls_ - 1) % size);
    const int share = std::max(1, static_cast<int>(values_.size()) / size);
    const auto sum = [=, sum_of_ranks = size * (size - 1) / 2](int i) { return value(i, 0) * size + sum_of_ranks; };
    if (collective_ == "mean") return expect([&](int i) { return sum(i) / size; });
    if (collective_.starts_with("reduce_scatter")) return expect([&](int i) { return sum(rank * share + i); });
    if (collective_ == "broadcast") return expect([&](int i) { return value(i, root); });
    if (collective_ == "allgather") return expect([&](int i) { return value(i, i / share); });
    if (collective_ == "alltoall") return expect([&](int i) { return value(rank * share + i % share, i / share); });
    if (collective_ == "pingpong") return expect([&](int i) { return value(i, 1 - rank); });
    expect(sum);
  }

  void check() {
    fill();
    call();
    verify();
  }

  /// A library may connect two ranks only when a call first needs it, and each root of a broadcast needs others.
  void warm_up() {
    check();
    while (collective_ == "broadcast" && calls_ < library_.size()) call();
  }

 private:
  static float value(int index, int rank) { return static_cast<float>(index % 1021 + rank); }

  template <class Expected>
  void expect(const Expected& expected) const {
    // With 32-bit indices and no early exit this loop is vectorised. Otherwise it takes longer than the calls.
    const auto count = static_cast<int>(result_.size());
    int wrong = 0;
    for (int i = 0; i < count; ++i) wrong += result_[i] != expected(i) ? 1 : 0;
    if (wrong > 0) throw std::runtime_error(collective_ + " gave a wrong result");
  }

  void receive_apart(std::size_t count) {
    received_.resize(count);
    result_ = received_;
  }

  /// Last first, so that no library can take the pieces for one buffer.
  std::vector<std::span<float>> pieces() {
    constexpr std::size_t longest = 16384;
    std::vector<std::span<float>> all;
    for (std::span<float> left = values_; !left.empty(); left = left.first(left.size() - all.back().size())) {
      all.push_back(left.last(std::min(longest, left.size())));
    }
    return all;
  }

  Repeatable prepare() {
    const int rank = library_.rank();
    const std::size_t share = values_.size() / library_.size();
    if (collective_ == "allreduce") return library_.prepare_sum(values_);
    if (collective_ == "request") return [this](long /*round*/) { library_.sum_by_request(values_); };
    if (collective_ == "mean") return [this](long /*round*/) { library_.mean(values_); };
    if (collective_ == "list") return [this, list = pieces()](long /*round*/) { library_.sum_list(list); };
    if (collective_ == "allgather") return [this](long /*round*/) { library_.allgather(values_); };
    if (collective_ == "broadcast") {
      return [this](long round) { library_.broadcast(values_, static_cast<int>(round % library_.size())); };
    }
    if (collective_ == "reduce_scatter") {
      receive_apart(share);
      return [this](long /*round*/) { library_.reduce_scatter(values_, received_); };
    }
    if (collective_ == "reduce_scatter_in_place") {
      result_ = result_.subspan(rank * share, share);
      return [this](long /*round*/) { library_.reduce_scatter(values_, result_); };
    }
    if (collective_ == "alltoall") {
      receive_apart(values_.size());
      return [this](long /*round*/) { library_.alltoall(values_, received_); };
    }
    if (collective_ == "pingpong") {
      receive_apart(values_.size());
      return [this, rank](long /*round*/) {
        if (rank == 0) library_.send(values_, 1);
        library_.receive(received_, 1 - rank);
        if (rank == 1) library_.send(values_, 0);
      };
    }
    throw std::invalid_argument("unknown collective " + collective_);
  }

  Library& library_;
  std::string collective_;
  std::vector<float> values_;
  /// Empty for a call that works in place.
  std::vector<float> received_;
  std::span<float> result_;
  Repeatable call_;
  long calls_ = 0;
};

}  // namespace bench
