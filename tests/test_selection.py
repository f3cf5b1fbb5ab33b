"""The choice of implementation."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compat_nvtx.environment import UNREADABLE, Environment, parse_release
from compat_nvtx.selection import choose
from compat_nvtx.settings import Settings, read_settings
from support import processes
from support.program_files import programs_beside

PROGRAMS = programs_beside(__file__)


def implementation(torch, tensorrt, on=False):
    return choose(Environment(torch, tensorrt), Settings(enabled=on)).implementation


@pytest.mark.parametrize(
    ("torch", "tensorrt", "expected"),
    [
        ("2.13.0", None, "generator"),
        ("2.7.0a0+git1234", None, "generator"),
        ("2.6.0+cu124", None, "class"),
        ("2.0.0.nv23.05", None, "class"),
        ("2.13.0", "2.8.0+cu126", "class"),
        ("2.13.0", "2.2.0.dev20231010+cu121", "class"),
        ("2.13.0", UNREADABLE, "class"),
        ("2.9.1", "2.9.0a0", "generator"),
        ("2.10.0", "2.10.0", "generator"),
        ("2.6.0", "2.13.0", "class"),
        ("unknown", None, "class"),
    ],
)
def test_the_table(torch, tensorrt, expected):
    assert implementation(torch, tensorrt) == expected
    assert implementation(torch, tensorrt, on=True) == "live"


RELEASES = st.tuples(st.integers(1, 3), st.integers(0, 20))
SUFFIXES = st.sampled_from(["", ".0", ".1+cu126", ".0a0", ".0rc2", ".0.dev20231010+cu121", ".0.nv23.05"])


@given(RELEASES, SUFFIXES, RELEASES, SUFFIXES)
def test_only_major_and_minor_count(torch, torch_suffix, tensorrt, tensorrt_suffix):
    chosen = implementation(
        "{}.{}".format(*torch) + torch_suffix, "{}.{}".format(*tensorrt) + tensorrt_suffix
    )
    assert chosen == ("generator" if torch >= (2, 7) and tensorrt >= (2, 9) else "class")


@given(st.text() | st.text("0123456789.v!+a"))
def test_any_text_is_a_release_or_unreadable(version):
    release = parse_release(version)
    assert implementation("2.13.0", version) == ("generator" if release and release >= (2, 9) else "class")


@pytest.mark.parametrize("typed", ["1", "true", "ON", "Yes", " 1 ", '"true"', "' on '", "1\r"])
def test_the_switch_on(typed):
    assert read_settings({"ENABLE_NVTX_DECORATOR": typed}) == Settings(enabled=True)


@pytest.mark.parametrize("typed", ["", " ", '""', "0", "False", "off", "NO"])
def test_the_switch_off(typed):
    assert read_settings({"ENABLE_NVTX_DECORATOR": typed}) == Settings(enabled=False) == read_settings({})


@pytest.mark.fresh
def test_another_value_warns_and_means_off():
    done = processes.python(
        "import compat_nvtx as c; print(c.IMPLEMENTATION)", ENABLE_NVTX_DECORATOR="maybe", warns=True
    )
    assert done.stdout.strip() != "live" and "ENABLE_NVTX_DECORATOR='maybe'" in done.stderr


@pytest.mark.fresh
@pytest.mark.parametrize("on", [False, True])
def test_the_import_is_inert(on):
    loaded, no_hook, cuda_started = json.loads(
        processes.run(PROGRAMS / "lists_what_the_import_loads.py", on=on, from_scratch=True).stdout
    )
    assert not {"torch._dynamo", "torch._inductor", "torch_tensorrt", "rich"} & set(loaded)
    assert not cuda_started
    assert on or (no_hook and "nvtx" not in loaded)


@pytest.mark.fresh
def test_compiling_while_off_patches_nothing():
    assert [
        processes.run(PROGRAMS / "looks_for_patches.py", on=on).stdout.strip() for on in (False, True)
    ] == ["False", "True"]
