"""Generate the C++ code for a plan, in one of two forms.

An AOTInductor package may run without Python, so it calls NVTX directly. Under ``cpp_wrapper``, names may
change on each call and timing may be on, so the code calls our Python runtime while a listener is active.
"""

import importlib.util
import json
import os
import shutil
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from ...internals.cuda import is_rocm
from ...labels import Label
from ...listeners.nvtx.events import nvtx_package
from ...util.diagnostics import warn_once
from ...util.signals import reraise_from_handler
from . import runtime, tags
from .plan import Plan
from .targets import Slots, ranges_for

_HEADER = "nvtx3/nvToolsExt.h"

_FOR_NVTX = """
#ifndef COMPAT_NVTX_RANGES
#define COMPAT_NVTX_RANGES
#if __has_include("HEADER")
#include "HEADER"
#else
#include <nvtx3/nvToolsExt.h>
#endif
#include <cstdint>
#include <initializer_list>
#include <string>
namespace { namespace compat_nvtx {
using Text = std::initializer_list<unsigned char>;
inline std::string text(Text bytes) { return std::string(bytes.begin(), bytes.end()); }
struct Range {
  nvtxDomainHandle_t domain = nullptr;
  nvtxEventAttributes_t event = {};
  Range(Text name, Text in_domain, int64_t color, uint32_t category, Text category_name, int payload_type,
        uint64_t payload_bits) {
    if (in_domain.size()) domain = nvtxDomainCreateA(text(in_domain).c_str());
    if (category_name.size()) nvtxDomainNameCategoryA(domain, category, text(category_name).c_str());
    event.version = NVTX_VERSION;
    event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringA(domain, text(name).c_str());
    event.colorType = color < 0 ? NVTX_COLOR_UNKNOWN : NVTX_COLOR_ARGB;
    event.color = static_cast<uint32_t>(color);
    event.category = category;
    event.payloadType = payload_type;
    event.payload.ullValue = payload_bits;
  }
};
// It is a local, so each run has its own, and an exception closes what is open.
template <int most> struct Run {
  nvtxDomainHandle_t domains[most + 1];
  int depth = 0;
  void push(const Range& range) { nvtxDomainRangePushEx(domains[depth++] = range.domain, &range.event); }
  void keep(int count) { while (depth > count) nvtxDomainRangePop(domains[--depth]); }
  ~Run() { keep(0); }
};
}}
#endif
"""

_FOR_PYTHON = """
#ifndef COMPAT_NVTX_RANGES
#define COMPAT_NVTX_RANGES
#include <Python.h>
namespace { namespace compat_nvtx {
struct Run {
  PyObject* run = nullptr;
  Run(PyObject*& begin, const char* plan) {
    if (!plan) return;
    PyGILState_STATE state = PyGILState_Ensure();
    if (!begin) begin = in_runtime("load_for_cpp", PyUnicode_FromString(plan));
    if (begin) run = PyObject_CallNoArgs(begin);
    if (run == Py_None) Py_CLEAR(run);
    hand_over_error();
    PyGILState_Release(state);
  }
  static PyObject* in_runtime(const char* function, PyObject* argument) {
    PyObject* runtime = PyImport_ImportModule("RUNTIME");
    PyObject* result = nullptr;
    if (runtime && argument) result = PyObject_CallMethod(runtime, function, "(O)", argument);
    Py_XDECREF(runtime);
    Py_XDECREF(argument);
    return result;
  }
  // Such as Ctrl-C. Inductor would turn a C++ exception into a RuntimeError.
  static bool hand_over_error() {
    if (!PyErr_Occurred()) return false;
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    PyErr_NormalizeException(&kind, &error, &traceback);
    Py_XDECREF(in_runtime("raise_after_the_call", error));
    Py_XDECREF(kind);
    Py_XDECREF(traceback);
    PyErr_Clear();
    return true;
  }
  void call(const char* method, bool is_last) {
    if (!run) return;
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred()) {
      Py_XDECREF(PyObject_CallMethod(run, method, nullptr));
      is_last |= hand_over_error();
    }
    if (is_last) Py_CLEAR(run);
    PyGILState_Release(state);
  }
  void advance() { call("advance", false); }
  void finish() { call("finish", true); }
  // After an exception, the Python around this function closes what is open.
  ~Run() {
    if (!run) return;
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(run);
    PyGILState_Release(state);
  }
};
}}
#endif
"""


def find_header() -> Path | None:
    """Return the path of the NVTX header from an NVIDIA wheel or a CUDA toolkit, or None."""
    spec = importlib.util.find_spec("nvidia")
    folders = [
        each for root in (spec and spec.submodule_search_locations) or () for each in Path(root).glob("*")
    ]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    if nvcc := shutil.which("nvcc"):
        toolkits.insert(2, str(Path(nvcc).resolve().parents[1]))
    headers = (
        Path(folder, "include", _HEADER) for folder in [*map(str, sorted(folders)), *filter(None, toolkits)]
    )
    return next((each for each in headers if each.is_file() and '"' not in str(each)), None)


class ForPython:
    """Writes a plan for ``cpp_wrapper``, as C++ that calls back into our Python runtime."""

    def __init__(self, number: int) -> None:
        self._name, self._run = f"COMPAT_NVTX_PLAN_{number}", f"_nvtx_{number}"

    def placeholder(self) -> list[str]:
        return [
            *_FOR_PYTHON.replace("RUNTIME", runtime.__name__).splitlines(),
            f"#define {self._name} nullptr",
        ]

    def definition(self, plan: Plan) -> list[str]:
        # Use hex because this code is embedded in a Python string, which is not a raw string in torch 2.6.
        return [f"#undef {self._name}", f'#define {self._name} "{json.dumps(plan).encode().hex()}"']

    def opening(self) -> list[str]:
        begin = f"{self._run}_begin"
        return [
            f"static PyObject* {begin} = nullptr;",
            f"compat_nvtx::Run {self._run}({begin}, {self._name});",
        ]

    def boundary(self, plan: Plan) -> list[str]:
        return [f"{self._run}.advance();"]

    def closing(self) -> list[str]:
        return [f"{self._run}.finish();"]


class ForNvtx:
    """Writes a plan for AOTInductor, as C++ that calls NVTX directly with names fixed at compile time."""

    def __init__(self, number: int, header: Path) -> None:
        self._header, self._depth, self._run = header, f"COMPAT_NVTX_DEPTH_{number}", f"_nvtx_{number}"
        self._open: list[tuple[object, Label]] = []
        self._most = 0
        if is_rocm():
            warn_once(
                "package on ROCm",
                "ranges inside a package of AOTInductor call NVTX, so ROCm's profilers will not show them",
            )

    def placeholder(self) -> list[str]:
        return [
            *_FOR_NVTX.replace("HEADER", self._header.as_posix()).splitlines(),
            f"#define {self._depth} 4096",
        ]

    def definition(self, plan: Plan) -> list[str]:
        return [f"#undef {self._depth}", f"#define {self._depth} {self._most}"]

    def opening(self) -> list[str]:
        return [f"compat_nvtx::Run<{self._depth}> {self._run};"]

    def boundary(self, plan: Plan) -> list[str]:
        ranges = ranges_for(plan, plan.tags[-1], Slots())
        kept = len(tags.common_start([tuple(self._open), tuple(ranges)]))
        self._open, self._most = ranges, max(self._most, len(ranges))
        pushes = (
            f"{{ static const compat_nvtx::Range it({', '.join(_arguments(label))}); {self._run}.push(it); }}"
            for _, label in ranges[kept:]
        )
        return [f"{self._run}.keep({kept});", *pushes]

    def closing(self) -> list[str]:
        return [f"{self._run}.keep(0);"]


def _arguments(label: Label) -> Iterator[str]:
    """Yield the C++ constructor arguments of the ``Range`` for ``label``."""
    category = label.category or 0
    yield from map(_bytes, (label.shown_name, label.domain or ""))
    yield str(_color(label.color))
    # The nvtx package numbers named categories from 1, so set the top bit to avoid a collision.
    yield f"{zlib.crc32(category.encode()) | 1 << 31 if isinstance(category, str) else category}u"
    yield _bytes(category if isinstance(category, str) else "")
    kind, form = {int: ("INT64", "q"), float: ("DOUBLE", "d")}.get(type(label.payload), (None, ""))
    yield f"NVTX_PAYLOAD_TYPE_{kind}" if kind else "NVTX_PAYLOAD_UNKNOWN"
    yield f"{struct.unpack('Q', struct.pack(form, label.payload))[0] if kind else 0}ull"


def _bytes(text: str) -> str:
    """Return ``text`` as a C++ list of byte values, which Inductor's text rewriting cannot corrupt."""
    return f"{{{','.join(map(str, text.encode()))}}}"


def _color(color: object) -> int:
    if color is None or type(color) is int:
        return -1 if color is None else color
    try:
        return int(nvtx_package().colors.color_to_hex(color))
    except Exception as error:
        reraise_from_handler(error)
        warn_once("style", f"the colour {color!r} is left out; it needs the nvtx package to know it: {error}")
        return -1
