#pragma once

#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <rallypoint/worker.hpp>
#include <string>

namespace binding {

namespace nb = nanobind;

/// An array's memory, borrowed for as long as this exists.
class View {
 public:
  /// By the buffer protocol, or by DLPack's C table for a PyTorch tensor on the host. Both take well under a
  /// microsecond. Whether the bytes are all there is to an array of this type is for the caller to know.
  explicit View(nb::handle array);
  /// From what `__dlpack__` returned. `stream` orders the work if the memory is on a device. A capsule from before
  /// DLPack 1 cannot say that it is read-only, so it is taken to be.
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
  /// What this rank states to the others. A flat array states no shape, and plain bytes no type either.
  rallypoint::Layout layout() const { return {.type = type_name(), .shape = shape_}; }

  /// The elements as the library's numbers, if `op` on those is `op` on the elements.
  std::optional<rallypoint::Buffer> numbers_for(rallypoint::Op op) const;

  // These add what the array's framework knows, and the protocols do not say.
  void set_type_name(std::string name) { type_name_ = std::move(name); }
  void set_shape(std::string shape) { shape_ = std::move(shape); }
  void set_device(int ordinal) {
    if (cuda_) cuda_->device = ordinal;
  }
  /// The buffer protocol has no letter for bfloat16, so those arrays come as 16-bit integers.
  void treat_as_bfloat16() { kind_ = Kind::bfloat; }

 private:
  enum class Kind : std::uint8_t { other, bytes, boolean, signed_integer, unsigned_integer, real, bfloat, complex };

  void describe_buffer();
  void describe(const nb::dlpack::dltensor& tensor, std::uintptr_t stream);
  bool is_aligned() const;
  std::optional<rallypoint::DataType> part_type() const;
  std::string_view type_name() const;

  Py_buffer buffer_{};
  nb::object owner_;
  void* data_ = nullptr;
  std::size_t count_ = 0;
  std::size_t item_size_ = 1;
  Kind kind_ = Kind::other;
  bool dense_ = false;
  bool writable_ = false;
  std::optional<rallypoint::Cuda> cuda_;
  /// Empty to state none.
  std::optional<std::string> type_name_;
  std::string shape_;
};

void bind_view(nb::module_& module);

/// Throws `invalid_argument` for a name that is no operator's.
rallypoint::Op op_named(std::string_view name);

}  // namespace binding
