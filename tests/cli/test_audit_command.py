"""``compat-nvtx audit``."""

import json
import shutil

import pytest

from compat_nvtx.audit import AuditError, audit
from compat_nvtx.audit.baseline import read_baseline, write_baseline
from compat_nvtx.audit.report import report_from_dict
from compat_nvtx.environment import TORCH
from support import audited, emitted, processes
from support.events import paths
from support.program_files import copy_program, line_of, programs_beside

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)
FIRST = processes.TESTS / "data" / "baseline-1.json"

MODELS = PROGRAMS / "models.py"


@pytest.fixture
def command(tmp_path, monkeypatch):
    copy_program(MODELS, tmp_path, "models.py")
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status, **settings):
        done = processes.command("audit", *arguments, status=status, warns=True, **settings)
        assert "profiler_start" not in done.stderr
        return (
            json.loads(done.stdout) if "--json" in arguments else done.stderr if status == 2 else done.stdout
        )

    return run


def test_a_clean_module_with_export(command):
    report = command("models:clean", "--json", "--export", status=0, from_scratch=True)
    assert (report["version"], report["ok"], report["graph_count"], report["captured_ops"]) == (1, True, 1, 2)
    assert [export["ops"] for export in report["exports"]] == [2, 2]


def test_the_matrix_fails_where_rows_differ(command):
    lines = command("--matrix", "models.py:uneven", status=1).splitlines()
    assert [line.split()[:3] for line in lines[1:4]] == [
        ["class", "1", "1"],
        ["generator", "1", "1"],
        ["live", "1", "2"],
    ]
    assert "differ" in lines[4]


def test_a_baseline_survives_moves_and_catches_new_breaks(command, tmp_path):
    command("models.py:broken", "--baseline", "base.json", "--update-baseline", status=0)
    assert str(tmp_path) not in (tmp_path / "base.json").read_text()
    moved = tmp_path / "moved"
    moved.mkdir()
    shutil.copy(tmp_path / "base.json", moved)
    (moved / "models.py").write_text(
        "\n\n" + MODELS.read_text().replace("    return x.cos()", "    print(x.shape)\n    return x.cos()")
    )
    report = command(
        "--json", "--export", "--baseline", "moved/base.json", "moved/models.py:broken", status=1
    )
    assert [(each["source"][:5], each["in_baseline"]) for each in report["breaks"]] == [
        ("os.wr", True),
        ("print", False),
    ]
    assert report["exports"][0]["error"]


def test_a_baseline_bounds_eager_ops_and_reads_as_editors_save_it(tmp_path):
    path = tmp_path / "base.json"
    write_baseline(path, audit(audited.no_op_context, audited.X))
    text, baseline = path.read_text(), read_baseline(path)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read_baseline(path) == baseline
    assert audit(audited.no_op_context, audited.X, baseline=path).ok
    path.write_text(text.replace('"eager_ops": 2', '"eager_ops": 1'))
    assert "eager ops rose from 1 to 2" in str(audit(audited.no_op_context, audited.X, baseline=path))


def test_the_second_format_of_baselines_opens_whole():
    stored = read_baseline(FIRST.with_name("baseline-2.json"))
    assert (stored.eager_ops, stored.engines, stored.ops_outside_engines) == (0, 2, 1)
    assert [vars(each) for each in stored.breaks] == [
        {"file": "model.py", "function": "model", "source": 'print(end="...")'}
    ]


def test_breaks_only(command, monkeypatch, tmp_path):
    def with_experts(number, *arguments, status):
        monkeypatch.setenv("EXPERTS", str(number))
        return command("models.py:mixture", "--baseline", "base.json", *arguments, status=status)

    with_experts(1, "--update-baseline", status=0)
    assert "eager ops rose from 1 to 2" in with_experts(2, status=1)
    with_experts(2, "--breaks-only", "--update-baseline", status=0)
    assert read_baseline("base.json").eager_ops is None
    assert "new graph breaks" in command(
        "--breaks-only", "--baseline", "base.json", "models.py:broken", status=1
    )


def test_max_recompiles(command, tmp_path):
    assert "recompiles: 3, over the limit of 2" in command(
        "--max-recompiles", "2", "models.py:counting", status=1
    )
    copy_program(PROGRAMS / "calls_a_counting_model.py", tmp_path, "loop.py")
    assert "recompiles: 3, over the limit of 0" in command("--max-recompiles", "0", "loop.py", status=1)


def test_a_report_of_the_first_release_still_opens():
    report = report_from_dict(json.loads((FIRST.parent / "audit-1.json").read_text()))
    assert report.problems == ["eager ops rose from 0 to 1"] and report.tensorrt.engines == 1
    assert "TensorRT engines: 1," in str(report)


def test_the_first_format_of_baselines_still_opens():
    baseline = read_baseline(FIRST)
    assert (baseline.eager_ops, baseline.breaks[0].function) == (3, "Block.forward")


HEAD = '{"format": "compat_nvtx audit baseline", "version": '


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "not JSON"),
        ("[" * 100000, "not JSON"),
        ('{"name": "another tool"}', "another kind"),
        (HEAD + "4}", "newer"),
        (HEAD + '1, "torch_version": "2", "eager_ops": "3", "breaks": []}', "eager_ops should be int"),
        (
            HEAD + '1, "torch_version": "2", "eager_ops": 3, "breaks": [{"file": "a"}]}',
            "lacks the field 'function'",
        ),
    ],
    ids=range(6),
)
def test_a_bad_baseline_is_refused_and_kept(command, tmp_path, content, complaint):
    (tmp_path / "base.json").write_text(content)
    assert complaint in command("--baseline", "base.json", "--update-baseline", "models.py:clean", status=2)
    assert (tmp_path / "base.json").read_text() == content
    with pytest.raises(AuditError):
        audit(audited.clean, audited.X, baseline="base.json")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("missing.py:clean", "no file missing.py"),
        ("models.py:missing", "has no 'missing'"),
        ("models.py:raises", "KeyError: 'no weights'"),
        ("models.py:wrong", "must return (model, args)"),
        ("models.py:crashes", "signal 6"),
        ("models.py:hangs --timeout 1", "timed out"),
        ("--export models.py", "need FILE.py:NAME"),
        ("--backend inductor --option no_such=1 models.py:clean", "no_such"),
    ],
)
def test_what_cannot_be_audited(command, arguments, complaint):
    message = command(*arguments.split(), status=2)
    assert complaint in message.splitlines()[-1] and "Traceback" not in message


def test_an_endless_script_with_an_installed_library(command, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    copy_program(PROGRAMS / "library.py", tmp_path / "site-packages", "library.py")
    copy_program(PROGRAMS / "endless_training.py", tmp_path, "train.py")
    text = command("--max-calls", "3", "train.py", str(tmp_path / "site-packages"), status=1)
    assert line_of(PROGRAMS / "library.py", "nvtx.range", "library.py") in text
    assert "ops run eagerly: 1 " in text and "patch_nvtx()" in text
    report = command("--json", "--max-calls", "3", "--patch-nvtx", "train.py", "site-packages", status=0)
    assert (report["calls"], report["captured_ops"], report["eager_ops"]) == (3, 3, 0)


def test_a_script_keeps_its_own_profiler(command, tmp_path):
    copy_program(PROGRAMS / "own_profiler.py", tmp_path, "profiled.py")
    report = command("--json", "profiled.py", status=0)
    assert report["eager_ops"] is None and "not counted" in report["warnings"][0]


@pytest.mark.emits
def test_under_a_profiler_the_nvtx_decorator_breaks_and_patch_nvtx_cures_it():
    names = paths(emitted.record(PROGRAMS / "audits_under_a_profiler.py"))
    assert names[names.index("patched") + 1 :] == (["helper", "helper", "a", "a"] if TORCH >= (2, 6) else [])
