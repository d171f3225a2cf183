#pragma once

#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <rallypoint/worker.hpp>

namespace binding {

namespace nb = nanobind;

/// An array's memory, borrowed for as long as this exists.
class View {
 public:
  /// By the buffer protocol, or by DLPack's C table for an array on the host. Both take well under a microsecond.
  explicit View(nb::handle array);
  /// From what `__dlpack__` returned. `stream` orders the work if the memory is on a device.
  View(nb::handle capsule, std::uintptr_t stream);
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View();

  /// Whether the elements are plain values that lie in C order, without gaps, aligned and in this CPU's byte order.
  /// The other members mean something only then.
  bool is_dense() const { return dense_; }
  bool is_writable() const { return writable_; }
  void* data() const { return data_; }
  std::size_t count() const { return count_; }
  std::size_t size() const { return count_ * item_size_; }
  const std::optional<rallypoint::Cuda>& cuda() const { return cuda_; }

  /// The elements as the library's numbers, if `op` on those is `op` on the elements.
  std::optional<rallypoint::Buffer> numbers_for(rallypoint::Op op) const;
  /// The buffer protocol has no letter for bfloat16, so those arrays come as 16-bit integers.
  void treat_as_bfloat16() { kind_ = Kind::bfloat; }

 private:
  enum class Kind : std::uint8_t { other, boolean, signed_integer, unsigned_integer, real, bfloat, complex };

  void describe_buffer();
  void describe(const nb::dlpack::dltensor& tensor, std::uintptr_t stream);
  bool is_aligned() const;

  Py_buffer buffer_{};
  nb::object owner_;
  void* data_ = nullptr;
  std::size_t count_ = 0;
  std::size_t item_size_ = 1;
  Kind kind_ = Kind::other;
  bool dense_ = false;
  bool writable_ = false;
  std::optional<rallypoint::Cuda> cuda_;
};

}  // namespace binding
