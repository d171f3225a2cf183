#include "system_exit.hpp"

#include <utility>

#include "interpreter.hpp"

namespace binding {

#if PY_VERSION_HEX < 0x030C0000

namespace {

const PyMethodDef* original_exit = nullptr;

// `sys.exit` raises a bare value, of which an exception with a line is made only if somebody catches it.
PyObject* exit_with_instance(PyObject* module, PyObject* const* arguments, Py_ssize_t count) {
  PyFrameObject* const caller = PyEval_GetFrame();
  reinterpret_cast<_PyCFunctionFast>(reinterpret_cast<void (*)()>(original_exit->ml_meth))(module, arguments, count);
  if (caller != nullptr) PyTraceBack_Here(caller);
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(traceback);
  PyErr_Restore(type, value, nullptr);  // The interpreter adds that line itself.
  return nullptr;
}

// The function is changed in place, since `sys.exit(main())` has looked it up before `main` joins.
void make_exit_raise_instances() {
  PyObject* const function = PySys_GetObject("exit");
  if (function == nullptr || !PyCFunction_Check(function) || PyCFunction_GET_FLAGS(function) != METH_FASTCALL) return;
  PyMethodDef*& definition = reinterpret_cast<PyCFunctionObject*>(function)->m_ml;
  static PyMethodDef replacement = *definition;
  replacement.ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(exit_with_instance));
  if (definition != &replacement) original_exit = std::exchange(definition, &replacement);
}

void watch_system_exit(nb::handle descriptor) {
  auto* const type = reinterpret_cast<PyTypeObject*>(PyExc_SystemExit);
  if (PyDict_SetItemString(type->tp_dict, "code", descriptor.ptr()) != 0) throw nb::python_error();
  PyType_Modified(type);
  make_exit_raise_instances();
}

}  // namespace

void bind_system_exit(nb::module_& module) { module.def("watch_system_exit", watch_system_exit); }

#else

void bind_system_exit(nb::module_& /*module*/) {}

#endif

}  // namespace binding
