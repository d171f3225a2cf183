"""The stand-in for CuPy: flat float32 arrays on the default stream of the stand-in for the driver."""

import contextlib
import ctypes
import types

import numpy as np

_driver = ctypes.CDLL("libcuda.so.1")
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_CAPSULE_NAME = b"dltensor"
_CUDA = 2


def _call(function, *arguments):
    assert getattr(_driver, function)(*arguments) == 0, function


class _Device(contextlib.nullcontext):
    current = None

    def __init__(self, ordinal):
        super().__init__()
        self.id = ordinal

    def use(self):
        context = ctypes.c_void_p()
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self.id)
        _call("cuCtxSetCurrent", context)
        _Device.current = self


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class ndarray:
    dtype = np.dtype("float32")

    def __init__(self, values):
        self.shape, self.device = values.shape, _Device.current
        self._address, self._size = ctypes.c_void_p(), ctypes.c_size_t(values.nbytes)
        _call("cuMemAlloc_v2", ctypes.byref(self._address), self._size)
        _call("cuMemcpyHtoD_v2", self._address, values.ctypes, self._size)
        length = ctypes.pointer(ctypes.c_int64(len(values)))
        self._tensor = _Tensor(self._address, self.__dlpack_device__(), 1, (2, 32, 1, 0), length)

    def __dlpack_device__(self):
        return _CUDA, self.device.id

    def __dlpack__(self, stream):
        return _new_capsule(ctypes.addressof(self._tensor), _CAPSULE_NAME, None)

    def copy(self):
        return ndarray(np.array(self.tolist(), self.dtype))

    def tolist(self):
        values = np.empty(self.shape, self.dtype)
        _call("cuMemcpyDtoH_v2", values.ctypes, self._address, self._size)
        return values.tolist()


def full(length, value, dtype):
    assert dtype == ndarray.dtype
    return ndarray(np.full(length, value, dtype))


cuda = types.SimpleNamespace(Device=_Device, get_current_stream=lambda: types.SimpleNamespace(ptr=0))
