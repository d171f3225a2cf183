#include "view.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <bit>
#include <span>
#include <string_view>

namespace binding {
namespace {

using nb::dlpack::dltensor;
using rallypoint::DataType;
using rallypoint::Op;

// These two follow DLPack 1's binary layout. nanobind declares only the tensor, and so does Debian 12's dlpack.h (0.6).
struct VersionedTensor {
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t copied = 2;

  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void* deleter;
  std::uint64_t flags;
  dltensor tensor;
};

struct ExchangeTable {
  std::uint32_t major;
  std::uint32_t minor;
  void* previous;
  void* allocate;
  void* export_managed;
  void* import_managed;
  int (*borrow)(void* array, dltensor* tensor);
};

template <class Content>
const Content* content_of(nb::handle capsule, const char* name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  return static_cast<const Content*>(PyCapsule_GetPointer(capsule.ptr(), name));
}

// The table's tensors carry no read-only flag, so it is trusted only for a framework that has no read-only arrays.
const ExchangeTable* pytorch_table_of(nb::handle array) {
  static const nb::handle table_name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const std::string_view type = Py_TYPE(array.ptr())->tp_name;
  if (type != "Tensor" && type != "Parameter") return nullptr;
  const auto* table =
      content_of<ExchangeTable>(nb::getattr(array.type(), table_name, nb::none()), "dlpack_exchange_api");
  return table != nullptr && table->major == 1 && table->borrow != nullptr ? table : nullptr;
}

// False also for another framework's class of the same name.
bool is_not_negated(nb::handle tensor) {
  static const nb::handle is_neg = PyUnicode_InternFromString("is_neg");
  return nb::steal(PyObject_CallMethodNoArgs(tensor.ptr(), is_neg.ptr())).is(nb::handle(Py_False));
}

std::optional<DataType> integer_type(DataType one_byte, std::size_t size) {
  if (size > sizeof(std::int64_t) || !std::has_single_bit(size)) return {};
  return static_cast<DataType>(static_cast<int>(one_byte) + std::countr_zero(size));
}

std::optional<DataType> float_type(std::size_t size) {
  if (size == 2) return DataType::float16;
  if (size == sizeof(float)) return DataType::float32;
  if (size == sizeof(double)) return DataType::float64;
  if (size == sizeof(long double)) return DataType::long_double;
  return {};
}

template <class Length>
std::string shape_text(const Length* lengths, int axes) {
  std::string text;
  if (axes < 2) return text;
  for (const Length length : std::span(lengths, static_cast<std::size_t>(axes))) {
    text += text.empty() ? "(" : ", ";
    text += std::to_string(length);
  }
  text += ')';
  return text;
}

bool is_plain_bytes(PyObject* exporter) {
  return PyBytes_Check(exporter) || PyByteArray_Check(exporter) || PyMemoryView_Check(exporter) ||
         std::string_view(Py_TYPE(exporter)->tp_name) == "mmap.mmap";
}

}  // namespace

View::View(nb::handle array) {
  if (PyObject_CheckBuffer(array.ptr()) != 0) {
    if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_RECORDS_RO) == 0) describe_buffer();
  } else if (const ExchangeTable* table = pytorch_table_of(array)) {
    dltensor tensor;
    if (table->borrow(array.ptr(), &tensor) == 0 && tensor.device.device_type == nb::device::cpu::value) {
      describe(tensor, 0);
      // PyTorch negates and conjugates lazily, and only its Python side names the rarer types.
      dense_ = dense_ && kind_ != Kind::complex && kind_ != Kind::other && is_not_negated(array);
      owner_ = nb::borrow(array);
      writable_ = true;
    }
  }
  if (!dense_) PyErr_Clear();  // The caller goes on to slower ways, which explain themselves.
}

View::View(nb::handle capsule, std::uintptr_t stream) : owner_(nb::borrow(capsule)) {
  if (const auto* versioned = content_of<VersionedTensor>(capsule, "dltensor_versioned")) {
    if (versioned->major != 1) return;
    describe(versioned->tensor, stream);
    writable_ = (versioned->flags & (VersionedTensor::read_only | VersionedTensor::copied)) == 0;
  } else if (const auto* tensor = content_of<dltensor>(capsule, "dltensor")) {
    describe(*tensor, stream);
  }
}

View::~View() {
  if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
}

void View::describe_buffer() {
  constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';
  std::string_view format = buffer_.format != nullptr ? buffer_.format : "B";
  if (format.starts_with('@') || format.starts_with('=') || format.starts_with(native_order)) format.remove_prefix(1);
  const auto is_one_of = [format](std::string_view letters) {
    return format.size() == 1 && std::ranges::find(letters, format[0]) != letters.end();
  };
  if (is_one_of("fdeg")) {
    kind_ = Kind::real;
  } else if (is_one_of("B") && buffer_.ndim < 2 && is_plain_bytes(buffer_.obj)) {
    kind_ = Kind::bytes;
  } else if (is_one_of("lqibhn")) {
    kind_ = Kind::signed_integer;
  } else if (is_one_of("BLQIHN")) {
    kind_ = Kind::unsigned_integer;
  } else if (is_one_of("?")) {
    kind_ = Kind::boolean;
  } else if (format == "Zf" || format == "Zd" || format == "Zg") {
    kind_ = Kind::complex;
  } else if (!is_one_of("c")) {
    return;  // Anything else may be byte-swapped, or hold pointers.
  }
  data_ = buffer_.buf;
  item_size_ = static_cast<std::size_t>(buffer_.itemsize);
  count_ = static_cast<std::size_t>(buffer_.len) / item_size_;
  shape_ = shape_text(buffer_.shape, buffer_.ndim);
  writable_ = buffer_.readonly == 0;
  dense_ = PyBuffer_IsContiguous(&buffer_, 'C') != 0 && is_aligned();
}

void View::describe(const dltensor& tensor, std::uintptr_t stream) {
  const std::int32_t place = tensor.device.device_type;
  if (place == nb::device::cuda::value || place == nb::device::cuda_managed::value) {
    cuda_ = rallypoint::Cuda{tensor.device.device_id, std::bit_cast<void*>(stream)};
  } else if (place != nb::device::cpu::value && place != nb::device::cuda_host::value) {
    return;
  }
  if (tensor.dtype.lanes != 1 || tensor.dtype.bits == 0 || tensor.dtype.bits % CHAR_BIT != 0) return;
  item_size_ = tensor.dtype.bits / CHAR_BIT;

  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(tensor.dtype.code);
  if (code == Code::Float && item_size_ <= sizeof(double)) kind_ = Kind::real;
  if (code == Code::Int) kind_ = Kind::signed_integer;
  if (code == Code::UInt) kind_ = Kind::unsigned_integer;
  if (code == Code::Bfloat) kind_ = Kind::bfloat;
  if (code == Code::Bool) kind_ = Kind::boolean;
  if (code == Code::Complex) kind_ = Kind::complex;
  if (!part_type()) {
    type_name_ =
        "DLPack type " + std::to_string(tensor.dtype.code) + " of " + std::to_string(tensor.dtype.bits) + " bits";
  }
  shape_ = shape_text(tensor.shape, tensor.ndim);

  bool in_order = true;
  std::int64_t count = 1;
  for (std::int32_t axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.strides != nullptr && tensor.shape[axis] != 1 && tensor.strides[axis] != count) in_order = false;
    count *= tensor.shape[axis];
  }
  count_ = static_cast<std::size_t>(count);
  data_ = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  dense_ = count == 0 || (in_order && data_ != nullptr && is_aligned());
}

bool View::is_aligned() const {
  const std::size_t alignment = kind_ == Kind::complex ? item_size_ / 2 : item_size_;
  return count_ == 0 || (std::bit_cast<std::uintptr_t>(data_) & (alignment - 1)) == 0;
}

// The type of an element, or of each half of a complex one.
std::optional<DataType> View::part_type() const {
  switch (kind_) {
    case Kind::bytes:
    case Kind::boolean:
    case Kind::unsigned_integer:
      return integer_type(DataType::uint8, item_size_);
    case Kind::signed_integer:
      return integer_type(DataType::int8, item_size_);
    case Kind::real:
      return float_type(item_size_);
    case Kind::complex:
      return float_type(item_size_ / 2);
    case Kind::bfloat:
      if (item_size_ == 2) return DataType::bfloat16;
      break;
    case Kind::other:
      break;
  }
  return {};
}

std::string_view View::type_name() const {
  if (type_name_) return *type_name_;
  const std::optional<DataType> type = part_type();
  if (!type || kind_ == Kind::bytes) return {};
  if (kind_ == Kind::boolean) return "bool";
  if (kind_ != Kind::complex) return to_string(*type);
  if (type == DataType::long_double) return "clongdouble";
  if (type == DataType::float16) return "complex32";
  return type == DataType::float32 ? "complex64" : "complex128";
}

std::optional<rallypoint::Buffer> View::numbers_for(Op op) const {
  const bool adds = op == Op::sum || op == Op::mean;
  const std::optional<DataType> type = part_type();
  if (!type || (kind_ == Kind::boolean && adds) || (kind_ == Kind::complex && !adds)) return {};
  return rallypoint::Buffer{data_, kind_ == Kind::complex ? 2 * count_ : count_, *type, layout()};
}

Op op_named(std::string_view name) {
  for (const Op op : {Op::sum, Op::max, Op::min, Op::mean, Op::product, Op::bit_and, Op::bit_or, Op::bit_xor}) {
    if (to_string(op) == name) return op;
  }
  throw rallypoint::Error(
      rallypoint::ErrorCode::invalid_argument,
      "there is no operator '" + std::string(name) + "'; use sum, mean, product, max, min, bit_and, bit_or or bit_xor");
}

void bind_view(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def(nb::init<nb::handle>(), nb::arg().none())
      .def(nb::init<nb::handle, std::uintptr_t>())
      .def_prop_ro("is_dense", &View::is_dense)
      .def_prop_ro("is_writable", &View::is_writable)
      .def_prop_ro("is_on_device", [](const View& self) { return self.cuda().has_value(); })
      .def_prop_ro("address", [](const View& self) { return std::bit_cast<std::uintptr_t>(self.data()); })
      .def_prop_ro("count", &View::count)
      .def_prop_ro("size", &View::size)
      .def_prop_rw(
          "type", [](const View& self) { return self.layout().type; }, &View::set_type_name)
      .def_prop_rw(
          "shape", [](const View& self) { return self.layout().shape; }, &View::set_shape)
      .def("can_reduce",
           [](const View& self, std::string_view op) { return self.numbers_for(op_named(op)).has_value(); })
      .def("set_device", &View::set_device)
      .def("treat_as_bfloat16", &View::treat_as_bfloat16);
}

}  // namespace binding
