"""Run code in a fresh interpreter, where the import-time choice is made anew."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent


def environment(on=None, path=(), **variables):
    """``on`` is the switch; None leaves it as in this run."""
    merged = {**os.environ, **variables}
    if on is not None:
        merged["ENABLE_NVTX_DECORATOR"] = str(int(on))
    merged["PYTHONPATH"] = os.pathsep.join(
        filter(None, [*map(str, path), str(TESTS), merged.get("PYTHONPATH")])
    )
    return merged


def run(*arguments, status=0, prefix=(), cwd=None, **settings):
    done = subprocess.run(
        [*prefix, sys.executable, *map(str, arguments)],
        env=environment(**settings),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=1500,
    )
    assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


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
