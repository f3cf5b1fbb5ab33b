"""Build the simulated GPU for the installed torch, and give the variables that preload it."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.version import Version

SOURCES = Path(__file__).parent
PACKAGES = Path(importlib.util.find_spec("torch").origin).parents[1]
TRITON = PACKAGES / "triton" / "backends" / "nvidia"
DRIVER = "libcuda.so.1"
CAN_BUILD = bool(
    sys.platform == "linux"
    and (PACKAGES / "torch" / "lib" / "libtorch_cuda.so").exists()
    and TRITON.exists()
    and shutil.which("g++")
    and Version(importlib.metadata.version("torch")).release >= (2, 9)
)
_OF_CUDA = re.compile(r"_*cuda|cu(?!File)[A-Z]|cublas|cupti|nccl")


def variables():
    folder = str(_built())
    return {
        "LD_PRELOAD": f"{folder}/{DRIVER}",
        "LD_LIBRARY_PATH": folder,
        "TRITON_LIBCUDA_PATH": folder,
        "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }


@functools.cache
def _built():
    """The folder of the library. It is kept until a source or torch changes."""
    inputs = [
        *sorted(SOURCES.glob("*.cpp")),
        SOURCES / "device.h",
        Path(__file__),
        PACKAGES / "torch" / "version.py",
    ]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:16]
    folder = Path(tempfile.gettempdir(), f"compat_nvtx_simulated_gpu_{key}")
    if not (folder / DRIVER).exists():
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:  # another worker may be building too
            _build(Path(scratch))
            for name in ("libcuda.so", DRIVER):
                os.replace(Path(scratch, name), folder / name)
    return folder


def _build(folder):
    includes = [PACKAGES / "nvidia" / name / "include" for name in ("cu13", "cuda_runtime", "cuda_cupti")]
    compiler = ["g++", "-std=c++17", "-fPIC", *(f"-I{path}" for path in (*includes, TRITON / "include"))]
    subprocess.run([*compiler, "-c", *SOURCES.glob("*.cpp")], cwd=folder, check=True)
    objects = list(folder.glob("*.o"))
    # Any other function of CUDA's that torch or Triton calls does nothing, and succeeds.
    others = _functions_called() - _symbols("--defined-only", *objects)
    (folder / "others.cpp").write_text(
        "".join(f'extern "C" int {name}() {{ return 0; }}\n' for name in others)
    )
    linking = ["-shared", f"-Wl,-soname,{DRIVER}", "-o", DRIVER, "-ldl"]
    subprocess.run([*compiler, "others.cpp", *objects, *linking], cwd=folder, check=True)
    (folder / "libcuda.so").symlink_to(DRIVER)


def _functions_called():
    libraries = ("torch_cuda", "c10_cuda", "torch_python", "torch_cpu", "caffe2_nvrtc")
    paths = [PACKAGES / "torch" / "lib" / f"lib{name}.so" for name in libraries]
    by_torch = _symbols("--dynamic", "--undefined-only", *paths)
    by_triton = re.findall(r"\bcu[A-Z][A-Za-z0-9]+", (TRITON / "driver.c").read_text())
    return {name for name in (*by_torch, *by_triton, "cuInit") if _OF_CUDA.match(name)}


def _symbols(*arguments):
    listed = subprocess.run(["nm", "--just-symbols", *arguments], text=True, capture_output=True, check=True)
    return {line.partition("@")[0] for line in listed.stdout.splitlines()}
