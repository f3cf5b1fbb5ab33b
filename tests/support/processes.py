"""Run code in a fresh interpreter, where the import-time choice is made anew."""

import atexit
import functools
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
TIMEOUT = 1500
# Importing Inductor may start CUDA, which does not survive a fork. Another mode's process starts too few.
CAN_FORK = sys.platform == "linux" and not (
    os.path.exists("/dev/nvidiactl") or "TESTS_REPORT_TO" in os.environ
)
# It is on the path only where the package is not installed, so that tox tests the wheel.
_CHECKOUT = None if any(importlib.metadata.distributions(name="compat_nvtx")) else str(ROOT)
ALWAYS_EXPECTED = ["they need torch 2.6"]


def environment(on=None, path=(), **variables):
    """``on`` is the switch; None leaves it as in this run."""
    inherited = {name: value for name, value in os.environ.items() if name != "COMPAT_NVTX_TIMING"}
    merged = {**inherited, **variables}
    if on is not None:
        merged["ENABLE_NVTX_DECORATOR"] = str(int(on))
    merged["PYTHONPATH"] = os.pathsep.join(
        filter(None, [*map(str, path), str(TESTS), merged.get("PYTHONPATH"), _CHECKOUT])
    )
    return merged


@functools.cache
def _preloaded():
    command = [sys.executable, TESTS / "support" / "preloaded.py"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    return server


def _run_forked(arguments, variables, cwd):
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        request = arguments, variables, os.path.abspath(cwd or "."), (out.name, err.name), TIMEOUT
        print(json.dumps(request), file=_preloaded().stdin, flush=True)
        return subprocess.CompletedProcess(
            arguments, int(_preloaded().stdout.readline()), out.read(), err.read()
        )


def run(*arguments, status=0, prefix=(), cwd=None, warns=False, from_scratch=False, **settings):
    """Unless ``from_scratch``, torch is imported already. Our warnings fail, unless it ``warns``."""
    arguments, variables = list(map(str, arguments)), environment(**settings)
    if from_scratch or prefix or not CAN_FORK:
        done = subprocess.run(
            [*prefix, sys.executable, *arguments],
            env=variables,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
    else:
        done = _run_forked(arguments, variables, cwd)
    assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert warns or not warnings_in(done), done.stderr
    return done


def warnings_in(done):
    found = re.findall("Warning: compat_nvtx: (.*)", done.stderr)
    return [message for message in found if not any(pattern in message for pattern in ALWAYS_EXPECTED)]


def python(code, **settings):
    return run("-c", textwrap.dedent(code), **settings)


def command(*arguments, **settings):
    return run("-m", "compat_nvtx", *arguments, **settings)


def install_metadata(folder, distribution, version, body="raise FileNotFoundError('libnvinfer.so.10')"):
    """A Torch-TensorRT as pip leaves it. By default, importing it fails as it does without a driver."""
    (folder / "torch_tensorrt").mkdir(exist_ok=True)
    (folder / "torch_tensorrt" / "__init__.py").write_text(body)
    if distribution:
        info = folder / f"{distribution.replace('-', '_')}-{version or 0}.dist-info"
        info.mkdir()
        if version:
            (info / "METADATA").write_text(
                f"Metadata-Version: 2.1\nName: {distribution}\nVersion: {version}\n"
            )
