"""Ranges in generated C++, and one tree wherever a model runs."""

import shutil
import subprocess
import zipfile
from unittest import mock

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules
from compat_nvtx.compiler.plan import cpp
from compat_nvtx.listeners.open_ranges.runs import Run
from support import emitted, processes
from support.counted import compiled, counts_of
from support.events import paths
from support.program_files import copy_program, programs_beside
from support.versions import inner_ranges

pytestmark = inner_ranges
PROGRAMS = programs_beside(__file__)
needs_header = pytest.mark.skipif(not cpp.find_header(), reason="needs nvidia-nvtx")
WAYS = ["aot_eager", "Inductor", "cpp_wrapper", "export", "AOTInductor"]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return tmp_path_factory.mktemp("package") / "model.pt2"


@pytest.fixture(scope="module")
def recorded(package):
    return emitted.record_scenarios("everywhere.py", package)


def whole_processes(test):
    return needs_header(pytest.mark.fresh(pytest.mark.emits(test)))


@whole_processes
@pytest.mark.parametrize("way", WAYS)
def test_every_way_gives_the_eager_tree(recorded, way):
    def tree(events):
        return [(each.path, each.domain, each.category, each.payload) for each in events]

    assert tree(recorded[way]) == tree(recorded["eager"]) and len(recorded[way]) == 16
    assert {each.color & 0xFFFFFF for each in recorded[way] if each.name == "attention"} == {0xFF0000}
    assert paths(recorded[f"{way} raises"]) == ["model", "model/lookup", "raised"]


ELSEWHERE = PROGRAMS / "serves_a_package.py"


@whole_processes
def test_a_package_needs_nothing_of_ours_and_runs_on_several_threads(recorded, package):
    events = emitted.record(ELSEWHERE, package, "compat_nvtx", "nvtx", on=False)
    assert sorted(paths(events)) == sorted(paths(recorded["eager"]) * 60)


LOADER = PROGRAMS / "loads_a_package.cpp"


@whole_processes
def test_a_package_in_a_process_without_python(recorded, package, tmp_path):
    from torch.utils import cpp_extension

    (libraries, *_), program = cpp_extension.library_paths(), tmp_path / "serve"
    flags = [f"-I{each}" for each in cpp_extension.include_paths()] + [
        f"-L{libraries}",
        f"-Wl,-rpath,{libraries}",
    ]
    flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}")
    command = [
        "c++",
        "-std=c++20",
        LOADER,
        "-o",
        program,
        *flags,
        "-Wl,--no-as-needed",
        "-ltorch",
        "-ltorch_cpu",
        "-lc10",
    ]
    subprocess.run(command, check=True)
    events = emitted.record("-c", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])", program, package)
    assert paths(events) == paths(recorded["eager"])


@whole_processes
def test_the_tables_of_a_program_that_runs_a_package(recorded, package, tmp_path):
    copy_program(ELSEWHERE, tmp_path)
    options = ["--nsys"] * bool(shutil.which("nsys"))
    stderr = processes.command("run", *options, "job.py", package, "nvtx", cwd=tmp_path).stderr
    assert "cannot see inside a package" in stderr and "No range was timed" not in stderr
    assert not options or " scores " in stderr.partition("Nsight Systems, ")[2].replace("\n", " ")


class Small(torch.nn.Module):
    def forward(self, x):
        with R("range"):
            return x @ x


def source_of_package(model, path):
    torch._inductor.aoti_compile_and_package(
        torch.export.export(model, (torch.eye(2),)), package_path=str(path)
    )
    assert torch.equal(torch._inductor.aoti_load_package(str(path))(torch.eye(2)), torch.eye(2))
    with zipfile.ZipFile(path) as archive:
        return b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".cpp"))


@pytest.mark.modes("on")
def test_without_the_header_the_build_succeeds_and_says_what_to_install(tmp_path, monkeypatch, warned):
    monkeypatch.setattr(cpp, "find_header", lambda: None)
    assert b"nvtx3" not in source_of_package(Small(), tmp_path / "model.pt2")
    assert ["pip install nvidia-nvtx" in each for each in warned()] == [True]


@needs_header
@pytest.mark.modes("on")
def test_on_rocm_a_package_says_that_amds_profilers_cannot_hear_it(tmp_path, monkeypatch, warned):
    monkeypatch.setattr(cpp, "is_rocm", lambda: True)  # Inductor would look for hipcc
    assert b"nvtx3" in source_of_package(Small(), tmp_path / "model.pt2")
    assert ["ROCm" in each for each in warned()] == [True]


@pytest.mark.modes("off")
def test_built_with_ranges_off_it_has_none(tmp_path):
    assert b"nvtx3" not in source_of_package(Small(), tmp_path / "model.pt2")


@pytest.mark.modes("timed")
def test_cpp_wrapper_is_timed_with_names_that_change_also_from_a_cache(monkeypatch):
    linear = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False))

    def model(x, step):
        with R("step {}", step):
            return linear(x)

    calls = [(torch.eye(2), step) for step in (1, 2)]
    with annotate_modules(linear), torch.no_grad():
        for _cache in ("cold", "warm"):
            function = compiled(model, "inductor", options={"cpp_wrapper": True})
            assert counts_of(function, *calls) == counts_of(model, *calls)
        monkeypatch.setattr(Run, "advance", mock.Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            function(*calls[0])
