"""No string and no comment of a source line is saved."""

import json

import pytest

from compat_nvtx.cli import main
from compat_nvtx.util.blanking import blanked_line, blanked_lines, blanked_message
from support import processes


@pytest.mark.parametrize(
    ("line", "blanked"),
    [
        ("upload(x, token='secret')  # secret", 'upload(x, token="...")'),
        ('log(f"é {x.sum()!r:>{width}} secret", rb"secret")', 'log("...", "...")'),
        ("y = x[:, 1:] @ w.T + 1e-5", "y = x[:, 1:] @ w.T + 1e-5"),
        ('torch.einsum("bij,bjk->bik", a, b)', 'torch.einsum("bij,bjk->bik", a, b)'),
        ('login("user->secret")', 'login("...")'),
        ('call(x, "a secret that was cut sho', "call(x,"),
        ('secret""", x)', '"..."'),
        ("x, y))", "x, y))"),
        ("call(x,", "call(x,"),
    ],
)
def test_a_line_alone(line, blanked):
    assert blanked_line(line) == blanked == blanked_line(blanked)


def test_only_the_call_that_takes_a_pattern_keeps_one():
    assert blanked_line("x.repeat(2); note = 'alice -> bob'") == 'x.repeat(2); note = "..."'
    assert blanked_line("rearrange(f(x), 'a b -> b a')") == "rearrange(f(x), 'a b -> b a')"


def test_a_string_over_several_lines():
    source = 'def f(x):\n    send(f"""secret\n    secret {x.sum()}\n    secret""", x)\n    return x\n'
    lines = blanked_lines(source.splitlines(keepends=True))
    assert "secret" not in str(lines) and (lines[2], lines[4], lines[5]) == (
        'send("..."',
        '"...", x)',
        "return x",
    )


def test_a_file_of_an_earlier_release_shows_no_secret_and_no_folder(tmp_path, capsys):
    stored = processes.TESTS / "data" / "timing-3-costs.json"
    assert "hunter2" in stored.read_text() and "/home/user" in stored.read_text()
    content = json.loads(stored.read_text())
    for kernel in content["rows"][-1]["kernels"]:
        kernel["count"] *= 2
    (more := tmp_path / "more.json").write_text(json.dumps(content))
    main(["report", str(stored), "--range", "*", "--html", str(tmp_path / "page.html")])
    main(["compare", str(stored), str(more), "--costs", "--markdown"])
    shown = capsys.readouterr().out + (tmp_path / "page.html").read_text()
    assert 'train.py:27  log(loss.item(), "...")' in shown
    assert "hunter2" not in shown and "/home/user" not in shown


@pytest.mark.parametrize(
    ("message", "blanked"),
    [
        ("step in file /home/alice smith/venv/scaler.py is skipped", "step in file scaler.py is skipped"),
        ("a file C:\\Users\\alice\\job.py and x / 2", "a file job.py and x / 2"),
        ("User-inserted graph break. Message: hunter2", "User-inserted graph break."),
        ("the function's argument 'hunter2'", 'the functions argument "..."'),
        ("L['key'] == 'hunter2'  # train.py:4", 'key == "..."'),
        (
            "tensor 'L['x']' size mismatch at index 0. expected 4",
            "tensor x size mismatch at index 0. expected 4",
        ),
        ("Dynamo doesn't trace `print` of 'hunter2'", 'Dynamo doesnt trace print of "..."'),
    ],
)
def test_a_guard_keeps_its_variables_and_loses_its_strings(message, blanked):
    assert blanked_message(message) == blanked
