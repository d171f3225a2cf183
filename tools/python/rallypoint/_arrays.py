"""What the package knows of array frameworks: how to get at the memory, make a dense copy, and make a new array.

No framework is imported here. One that has made an array is already loaded.
"""

import array
import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rallypoint import _dtypes
from rallypoint._core import View
from rallypoint._error import Error, describe, invalid

Shape = tuple[int, ...]

# The classes whose instances need no inspection in Python, each with what to call before one is written. A framework's
# own are added when it is first seen.
PLAIN_CLASSES: dict[type, Callable[[Any], object] | None] = {array.array: None, bytearray: None, memoryview: None}

# DLPack's numbers.
_HOST_DEVICES = (1, 3)
_CUDA, _CUDA_MANAGED = 2, 13
_LEGACY_DEFAULT_STREAM = 1
_NO_SYNCHRONIZATION = -1

_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
_NUMPY_HOOKS = ("__array_ufunc__", "__array_function__", "__getitem__", "__setitem__")


class Framework:
    """Any array that has the buffer protocol or DLPack."""

    def admit(self, data: Any) -> None:
        """Refuses an array that is more than its elements."""

    def view(self, data: Any) -> View:
        view = View(data)
        if view.is_dense or not hasattr(data, "__dlpack__"):
            return view
        with _exporting(data):
            device = data.__dlpack_device__()[0]
        if device not in (*_HOST_DEVICES, _CUDA, _CUDA_MANAGED):
            raise Error("unsupported", f"{name_of(data)} is on a device that is neither the host nor a CUDA GPU")
        view = _view_by_dlpack(data, None if device in _HOST_DEVICES else _LEGACY_DEFAULT_STREAM, 0)
        if device == _CUDA_MANAGED and view.size:
            view.set_device(_gpu_of(view.address))
        return view

    def has_gaps(self, data: Any) -> bool:
        """Whether each element has bytes that are no part of its value."""
        return False

    def is_read_only(self, data: Any, view: View) -> bool:
        # These are immutable whatever their capsules say.
        return not view.is_writable or type(data).__module__.startswith(("jax", "tensorflow", "pyarrow"))

    def note_write(self, data: Any) -> None:
        """Tells the framework that the memory is about to change."""

    def strides(self, data: Any) -> Shape:
        """In bytes, for an array that `dense_copy` takes."""
        return tuple(data.strides)

    def dense_copy(self, data: Any) -> Any:
        if isinstance(data, memoryview) or hasattr(data, "__dlpack__"):
            raise invalid(f"{name_of(data)} is not contiguous, aligned and in native byte order; pass a copy that is")
        raise invalid(
            f"{name_of(data)} is not an array of numbers; pass a NumPy, PyTorch or CuPy array, "
            "or use a call whose name ends in _object"
        )

    def copy_back(self, data: Any, dense: Any) -> None:
        data[...] = dense

    def shape(self, data: Any) -> Shape:
        return tuple(data.shape) if hasattr(data, "shape") else (len(data),)

    def item_size(self, like: Any, type_name: str | None = None) -> int:
        """Of the elements that `empty` would make."""
        # One element of another rank's record type could fill the memory.
        none = self.empty(like, (0,), type_name)
        return int(none.itemsize) if hasattr(none, "itemsize") else self.view(self.empty(like, (1,), type_name)).size

    def empty(self, like: Any, shape: Shape, type_name: str | None = None) -> Any:
        """A dense array in the place of `like`, with its element type unless another rank's is named."""
        if hasattr(like, "__array_namespace__"):
            namespace = like.__array_namespace__()
            dtype = like.dtype if type_name is None else getattr(namespace, _dtypes.standard_name(type_name))
            return namespace.empty(shape, dtype=dtype, device=like.device)
        if isinstance(like, array.array):
            code = like.typecode if type_name is None else _dtypes.TYPECODES[type_name]
            return array.array(code, [0]) * math.prod(shape)
        if isinstance(like, bytes | bytearray):
            return bytearray(math.prod(shape))
        raise invalid(f"there is no way to make a result like {name_of(like)}; pass a NumPy array")


class _NumPy(Framework):
    def admit(self, data: Any) -> None:
        numpy = sys.modules["numpy"]
        PLAIN_CLASSES[numpy.ndarray] = None
        if data.dtype.hasobject:
            raise invalid(f"{name_of(data)} holds Python objects; use a call whose name ends in _object")
        if type(data) is numpy.ndarray or type(data) in (numpy.memmap, numpy.matrix, numpy.recarray):
            return
        if hasattr(data, "_mask"):
            raise invalid(f"{name_of(data)} has a mask, which would be ignored; pass its filled() values")
        _refuse_hidden_state(data, numpy.ndarray, _NUMPY_HOOKS, "numpy.asarray(array)")

    def view(self, data: Any) -> View:
        numpy, view, kind = sys.modules["numpy"], View(data), data.dtype
        if view.is_dense or kind.kind == "b" or (issubclass(kind.type, numpy.number) and kind.kind != "m"):
            return view
        if not data.flags.c_contiguous or kind != kind.newbyteorder("="):
            return view
        # Records, text, dates and other packages' types can still be moved, as bytes.
        flat = numpy.asarray(data).reshape(-1)
        if kind.name == "bfloat16":
            view = View(flat.view("uint16"))
            view.treat_as_bfloat16()
        else:
            view = View(memoryview(flat.view("uint8")).cast("c") if flat.nbytes else memoryview(b"").cast("c"))
            view.type = _dtypes.to_text(kind)
        view.shape = str(data.shape) if data.ndim > 1 else ""
        return view

    def has_gaps(self, data: Any) -> bool:
        return _dtypes.has_gaps(data.dtype)

    def is_read_only(self, data: Any, view: View) -> bool:
        return not data.flags.writeable

    def dense_copy(self, data: Any) -> Any:
        copy = sys.modules["numpy"].zeros(data.shape, data.dtype.newbyteorder("="))
        self.copy_back(copy, data)
        return copy

    def copy_back(self, data: Any, dense: Any) -> None:
        # Field by field, since the gaps of a view of some fields hold the others.
        if data.dtype.names is None:
            data[...] = dense
        for name in data.dtype.names or ():
            self.copy_back(data[name], dense[name])

    def empty(self, like: Any, shape: Shape, type_name: str | None = None) -> Any:
        dtype = _dtypes.in_native_order(like.dtype) if type_name is None else _dtypes.from_text(type_name)
        return sys.modules["numpy"].empty(shape, dtype)


class _PyTorch(Framework):
    def admit(self, data: Any) -> None:
        torch = sys.modules["torch"]
        PLAIN_CLASSES[torch.Tensor] = PLAIN_CLASSES[torch.nn.Parameter] = torch.autograd.graph.increment_version
        if type(data) not in (torch.Tensor, torch.nn.Parameter):
            base = torch.nn.Parameter if isinstance(data, torch.nn.Parameter) else torch.Tensor
            _refuse_hidden_state(data, base, ("__torch_dispatch__", "__torch_function__"), "a plain tensor")
        if data.layout != torch.strided or data.is_quantized or data.is_nested:
            form = "quantized" if data.is_quantized else "nested" if data.is_nested else data.layout
            raise invalid(f"{name_of(data)} is {form}, so its memory does not hold its values; pass a dense tensor")
        if data.device.type not in ("cpu", "cuda"):
            raise Error("unsupported", f"{name_of(data)} is on {data.device}, which is neither the host nor a CUDA GPU")

    def view(self, data: Any) -> View:
        torch = sys.modules["torch"]
        if data.is_conj() or data.is_neg():
            return View(None)  # Its memory does not hold its values.
        stream = torch.cuda.current_stream(data.device).cuda_stream if data.is_cuda else 0
        with _exporting(data):
            view = View(torch.utils.dlpack.to_dlpack(data.detach()), stream)
        view.type = str(data.dtype).removeprefix("torch.")
        if data.is_cuda:
            view.set_device(data.device.index)
        return view

    def is_read_only(self, data: Any, view: View) -> bool:
        return False

    def note_write(self, data: Any) -> None:
        sys.modules["torch"].autograd.graph.increment_version(data)

    def strides(self, data: Any) -> Shape:
        return tuple(stride * data.element_size() for stride in data.stride())

    def dense_copy(self, data: Any) -> Any:
        return self.empty(data, data.shape).copy_(data.detach())

    def copy_back(self, data: Any, dense: Any) -> None:
        with sys.modules["torch"].inference_mode():  # The only mode in which every tensor may be written.
            data.data.copy_(dense)

    def empty(self, like: Any, shape: Shape, type_name: str | None = None) -> Any:
        torch = sys.modules["torch"]
        dtype = like.dtype if type_name is None else vars(torch)[type_name]
        return torch.empty(shape, dtype=dtype, device=like.device)


class _CuPy(Framework):
    def admit(self, data: Any) -> None:
        _refuse_hidden_state(data, sys.modules["cupy"].ndarray, _NUMPY_HOOKS, "array.view(type=cupy.ndarray)")

    def view(self, data: Any) -> View:
        with data.device:
            stream = sys.modules["cupy"].cuda.get_current_stream().ptr
            view = _view_by_dlpack(data, _NO_SYNCHRONIZATION, stream)
        view.set_device(data.device.id)  # For managed memory the capsule always says 0.
        return view

    def is_read_only(self, data: Any, view: View) -> bool:
        return False

    def dense_copy(self, data: Any) -> Any:
        with data.device:
            return data.copy(order="C")

    def copy_back(self, data: Any, dense: Any) -> None:
        with data.device:
            data[...] = dense

    def empty(self, like: Any, shape: Shape, type_name: str | None = None) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, like.dtype if type_name is None else _dtypes.from_text(type_name))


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


def _refuse_hidden_state(data: object, base: type, hooks: tuple[str, ...], plain: str) -> None:
    """A subclass may keep a unit, a scale or a mask beside its elements, or give them another meaning."""
    if type(data) is base:
        return
    added = [vars(each) for each in type(data).__mro__ if each not in base.__mro__]
    found = [*getattr(data, "__dict__", ()), *(name for each in added for name in each.get("__slots__", ()))]
    found += [hook for hook in hooks if any(hook in each for each in added)]
    if found:
        raise invalid(
            f"{name_of(data)} has its own {found[0]}, so its bytes may not be its values; if they are, pass {plain}"
        )


@contextlib.contextmanager
def _exporting(data: object) -> Iterator[None]:
    """Frameworks refuse to export an array with all kinds of exceptions."""
    try:
        yield
    except Exception as exception:
        raise invalid(f"{name_of(data)} does not share its memory: {describe(exception)}") from exception


def _view_by_dlpack(data: Any, consumer_stream: int | None, stream: int) -> View:
    with _exporting(data):
        try:
            capsule = data.__dlpack__(stream=consumer_stream, max_version=(1, 0))
        except TypeError:  # The protocol's way to tell a producer from before version 1.
            capsule = data.__dlpack__(stream=consumer_stream)
    return View(capsule, stream)


def _gpu_of(address: int) -> int:
    """DLPack gives 0 as the device of all managed memory."""
    import ctypes  # Few programs come here.

    attribute, ordinal = ctypes.c_int(_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL), ctypes.c_int(-1)
    results = ctypes.pointer(ctypes.pointer(ordinal))
    driver = ctypes.CDLL("libcuda.so.1")
    status = driver.cuPointerGetAttributes(1, ctypes.byref(attribute), results, ctypes.c_uint64(address))
    if status != 0 or ordinal.value < 0:
        raise invalid("the array claims to be in CUDA's managed memory, but CUDA does not know its address")
    return ordinal.value
