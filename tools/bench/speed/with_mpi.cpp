#include <mpi.h>

#include "library.hpp"

namespace bench {
namespace {

// MPI's default is to abort on an error, so no call needs a check.
class Mpi final : public Library {
 public:
  Mpi() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }
  ~Mpi() override { MPI_Finalize(); }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  void sum(std::span<float> values) override {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }

  void broadcast(std::span<float> values, int root) override {
    MPI_Bcast(values.data(), static_cast<int>(values.size()), MPI_FLOAT, root, MPI_COMM_WORLD);
  }

  void allgather(std::span<float> all) override {
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, all.data(), static_cast<int>(all.size() / size_), MPI_FLOAT,
                  MPI_COMM_WORLD);
  }

  void reduce_scatter(std::span<const float> input, std::span<float> output) override {
    MPI_Reduce_scatter_block(input.data(), output.data(), static_cast<int>(output.size()), MPI_FLOAT, MPI_SUM,
                             MPI_COMM_WORLD);
  }

  void alltoall(std::span<const float> input, std::span<float> output) override {
    const auto share = static_cast<int>(input.size() / size_);
    MPI_Alltoall(input.data(), share, MPI_FLOAT, output.data(), share, MPI_FLOAT, MPI_COMM_WORLD);
  }

  void send(std::span<const float> values, int to) override {
    MPI_Send(values.data(), static_cast<int>(values.size()), MPI_FLOAT, to, 0, MPI_COMM_WORLD);
  }

  void receive(std::span<float> values, int source) override {
    MPI_Recv(values.data(), static_cast<int>(values.size()), MPI_FLOAT, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }

 private:
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace

std::unique_ptr<Library> join() { return std::make_unique<Mpi>(); }

}  // namespace bench
