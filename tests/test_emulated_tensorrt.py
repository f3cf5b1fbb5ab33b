"""Torch-TensorRT installations emulated as real metadata on the path of a fresh process."""

import os

import pytest

from compat_nvtx.environment import TORCH
from support import processes
from support.program_files import programs_beside

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)

NEW = "generator" if TORCH >= (2, 7) else "class"
QUICK = [
    ("torch-tensorrt", "2.8.0+cu126", "class"),
    ("torch-tensorrt-rtx", "2.13.0a0", NEW),
    ("torch-tensorrt", None, "class"),
]
REST = [
    ("absent", None, NEW),
    *(("torch-tensorrt", f"2.{minor}.0", "class" if minor < 9 else NEW) for minor in range(4, 16)),
    ("torch-tensorrt", "2.2.0.dev20231010+cu121", "class"),
    ("torch-tensorrt", "2.9.0rc1", NEW),
    ("torch-tensorrt-rtx", "2.8.0", "class"),
    ("torch-tensorrt", "garbage", "class"),
    (None, None, "class"),
]

CHECK = PROGRAMS / "checks_for_breaks.py"


@pytest.mark.parametrize(
    ("distribution", "version", "while_off"), QUICK + REST if os.environ.get("EMULATE_ALL") else QUICK
)
def test_choice_and_zero_breaks(tmp_path, distribution, version, while_off):
    if distribution != "absent":
        processes.install_metadata(tmp_path, distribution, version)
    on = os.environ.get("EMULATE_ALL") and os.environ["ENABLE_NVTX_DECORATOR"] == "1"
    chosen = processes.run(CHECK, on=bool(on), path=[tmp_path]).stdout.split()[-1]
    assert chosen == ("live" if on else while_off)
