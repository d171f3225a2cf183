"""What the package knows of array frameworks: how to get at the memory, make a dense copy, and make a new array.

No framework is imported here. One that has made an array is already loaded.
"""

import array
import math
import sys
from typing import Any

from rallypoint._core import View
from rallypoint._error import Error, invalid

Shape = tuple[int, ...]

# DLPack's numbers.
_HOST_DEVICES = (1, 3)
_CUDA_DEVICES = (2, 13)
_LEGACY_DEFAULT_STREAM = 1
_NO_SYNCHRONIZATION = -1


class Framework:
    """Any array that has the buffer protocol or DLPack."""

    def view(self, data: Any) -> View:
        view = View(data)
        if view.is_dense or not hasattr(data, "__dlpack__"):
            return view
        device = data.__dlpack_device__()[0]
        if device not in _HOST_DEVICES + _CUDA_DEVICES:
            raise Error("unsupported", f"{name_of(data)} is on a device that is neither the host nor a CUDA GPU")
        return _view_by_dlpack(data, _LEGACY_DEFAULT_STREAM if device in _CUDA_DEVICES else None, 0)

    def is_read_only(self, data: Any, view: View) -> bool:
        # The older form of DLPack has no flag for this.
        return not view.is_writable or type(data).__module__.startswith(("jax", "tensorflow"))

    def strides(self, data: Any) -> Shape:
        return ()

    def dense_copy(self, data: Any) -> Any:
        if isinstance(data, memoryview) or hasattr(data, "__dlpack__"):
            raise invalid(f"{name_of(data)} is not contiguous, aligned and in native byte order; pass a copy that is")
        raise invalid(
            f"{name_of(data)} is not an array of numbers; pass a NumPy, PyTorch or CuPy array, "
            "or use broadcast_object or allgather_object"
        )

    def copy_back(self, data: Any, dense: Any) -> None:
        data[...] = dense

    def shape(self, data: Any) -> Shape:
        return tuple(data.shape) if hasattr(data, "shape") else (len(data),)

    def item_size(self, data: Any) -> int:
        if hasattr(data, "__array_namespace__"):
            return self.view(self.empty(data, (1,))).size
        return memoryview(data).itemsize

    def empty(self, like: Any, shape: Shape) -> Any:
        if hasattr(like, "__array_namespace__"):
            return like.__array_namespace__().empty(shape, dtype=like.dtype, device=like.device)
        if isinstance(like, array.array):
            return array.array(like.typecode, bytes(math.prod(shape) * like.itemsize))
        if isinstance(like, bytes | bytearray):
            return bytearray(math.prod(shape))
        raise invalid(f"there is no way to make a result like {name_of(like)}; pass a NumPy array")


class _NumPy(Framework):
    def view(self, data: Any) -> View:
        view = View(data)
        kind = data.dtype
        if kind.hasobject:
            raise invalid(f"{name_of(data)} holds Python objects; use broadcast_object or allgather_object")
        if hasattr(data, "_mask"):
            raise invalid(f"{name_of(data)} has a mask, which would be ignored; pass its filled() values")
        if view.is_dense or kind.kind in "biufc" or not (data.flags.c_contiguous and kind.isnative):
            return view
        # Records, text, dates and other packages' types can still be moved, as bytes.
        if kind.name != "bfloat16":
            return View(memoryview(data.reshape(-1).view("uint8")).cast("c"))
        view = View(data.view("uint16"))
        view.treat_as_bfloat16()
        return view

    def is_read_only(self, data: Any, view: View) -> bool:
        return not data.flags.writeable

    def strides(self, data: Any) -> Shape:
        return tuple(data.strides)

    def dense_copy(self, data: Any) -> Any:
        return data.astype(data.dtype.newbyteorder("="), order="C")

    def item_size(self, data: Any) -> int:
        return int(data.itemsize)

    def empty(self, like: Any, shape: Shape) -> Any:
        return sys.modules["numpy"].empty(shape, like.dtype.newbyteorder("="))


class _PyTorch(Framework):
    def view(self, data: Any) -> View:
        torch = sys.modules["torch"]
        if data.layout != torch.strided or data.is_quantized or data.device.type not in ("cpu", "cuda"):
            raise Error("unsupported", f"{name_of(data)} ({data.layout}, on {data.device}) is not a plain tensor")
        if data.is_conj() or data.is_neg():
            return View(None)  # Its memory does not hold its values.
        stream = torch.cuda.current_stream(data.device).cuda_stream if data.is_cuda else 0
        return View(torch.utils.dlpack.to_dlpack(data.detach()), stream)

    def is_read_only(self, data: Any, view: View) -> bool:
        return False

    def strides(self, data: Any) -> Shape:
        return tuple(data.stride())

    def dense_copy(self, data: Any) -> Any:
        return self.empty(data, data.shape).copy_(data.detach())

    def copy_back(self, data: Any, dense: Any) -> None:
        data.data.copy_(dense)

    def item_size(self, data: Any) -> int:
        return int(data.element_size())

    def empty(self, like: Any, shape: Shape) -> Any:
        return like.new_empty(shape)


class _CuPy(Framework):
    def view(self, data: Any) -> View:
        with data.device:
            stream = sys.modules["cupy"].cuda.get_current_stream().ptr
            return _view_by_dlpack(data, _NO_SYNCHRONIZATION, stream)

    def strides(self, data: Any) -> Shape:
        return tuple(data.strides)

    def dense_copy(self, data: Any) -> Any:
        with data.device:
            return data.copy(order="C")

    def copy_back(self, data: Any, dense: Any) -> None:
        with data.device:
            data[...] = dense

    def item_size(self, data: Any) -> int:
        return int(data.itemsize)

    def empty(self, like: Any, shape: Shape) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, like.dtype)


_KNOWN = (("numpy", "ndarray", _NumPy()), ("torch", "Tensor", _PyTorch()), ("cupy", "ndarray", _CuPy()))
_ANY_OTHER = Framework()


def framework_of(data: object) -> Framework:
    for module, array_type, framework in _KNOWN:
        if isinstance(data, getattr(sys.modules.get(module), array_type, ())):
            return framework
    return _ANY_OTHER


def name_of(data: object) -> str:
    elements = getattr(data, "dtype", None)
    return f"this {type(data).__name__}" + ("" if elements is None else f" of {elements}")


def _view_by_dlpack(data: Any, consumer_stream: int | None, stream: int) -> View:
    try:
        capsule = data.__dlpack__(stream=consumer_stream, max_version=(1, 0))
    except TypeError:  # The protocol's way to tell a producer from before version 1.
        capsule = data.__dlpack__(stream=consumer_stream)
    return View(capsule, stream)


class Operand:
    """An array as the library needs it: its own memory where that is dense, and otherwise a dense copy."""

    def __init__(self, data: Any, *, written: bool = False, op: str | None = None) -> None:
        self._framework = framework = framework_of(data)
        self._data = data
        self._copy = None
        self.view = framework.view(data)
        if not self.view.is_dense:
            self._copy = framework.dense_copy(data)
            self.view = framework.view(self._copy)
            if not self.view.is_dense:
                raise Error("unsupported", f"{name_of(data)} has elements of a type that cannot be sent")
        if op is not None and not self.view.can_reduce(op):
            raise invalid(f"{name_of(data)} cannot be reduced with {op}; convert it to integers or floats")
        if written and framework.is_read_only(data, self.view):
            raise invalid(f"{name_of(data)} is read-only, and the result is written in place; pass a copy")
        if written and self._copy is not None and self._repeats_elements():
            raise invalid(f"{name_of(data)} repeats elements (it has a stride of 0); pass a copy")

    def _repeats_elements(self) -> bool:
        axes = zip(self._data.shape, self._framework.strides(self._data), strict=True)
        return any(length > 1 and stride == 0 for length, stride in axes)

    def commit(self) -> None:
        """Puts the result into the caller's array. On a device this follows the collective in stream order."""
        if self._copy is not None:
            self._framework.copy_back(self._data, self._copy)


def is_number(data: object) -> bool:
    return isinstance(data, (int, float, getattr(sys.modules.get("numpy"), "generic", ())))


def box(number: Any, op: str) -> Any:
    """An array that holds just `number`."""
    if hasattr(number, "dtype"):
        kind = number.dtype.kind
        wider = "float64" if op == "mean" and kind in "biu" else "int64" if op == "sum" and kind == "b" else None
        return sys.modules["numpy"].array([number], wider)
    if isinstance(number, float) or op == "mean":
        return array.array("d", [number])
    if not -(2**63) <= number < 2**63:
        raise invalid("the integer does not fit in 64 bits; pass a float, or use allgather_object")
    return array.array("q", [number])
