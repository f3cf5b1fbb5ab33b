"""The code in the README and the docs runs.

A Python block that starts with ``# NAME.py`` is saved under that name. A page's other Python blocks run
as one program, and then each ``$`` line of its console blocks. A verdict shown must be the one printed.
"""

import re
import shlex
import shutil

import pytest

from support import processes

PAGES = [processes.ROOT / "README.md", *sorted((processes.ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def run_line(line, shown, folder):
    words, variables = shlex.split(line), {}
    while "=" in words[0]:
        variables.update([words.pop(0).split("=")])
    if words[0] == "compat-nvtx":
        words[:1] = ["python", "-m", "compat_nvtx"]
    python = words.index("python")
    status = int(shown.startswith("FAIL"))
    done = processes.run(*words[python + 1 :], prefix=words[:python], cwd=folder, status=status, **variables)
    if shown.startswith(("PASS", "FAIL")):
        assert done.stdout[:4] == shown[:4]


def runnable(page):
    needs_nsys = any("nsys " in block for block in blocks(page, "console"))
    return pytest.param(page, id=page.name, marks=[pytest.mark.nsys] * needs_nsys)


@pytest.mark.fresh
@pytest.mark.parametrize("page", [runnable(p) for p in PAGES if blocks(p, "(?:python|console)")])
def test_the_code_runs(page, tmp_path):
    shutil.copytree(processes.ROOT / "examples", tmp_path / "examples")
    for block in blocks(page, "python"):
        name = re.match(r"# (\w+\.py)\n", block)
        with (tmp_path / (name[1] if name else "page.py")).open("a", encoding="utf-8") as file:
            file.write(block)
    if (tmp_path / "page.py").exists():
        processes.run("page.py", cwd=tmp_path, COMPAT_NVTX_TIMING="1")
    for block in blocks(page, "console"):
        for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            run_line(line, shown, tmp_path)


DOCUMENTS = [*PAGES, processes.ROOT / "CHANGELOG.md", processes.ROOT / "CONTRIBUTING.md"]


@pytest.mark.parametrize("page", DOCUMENTS, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    index = readme.read_text(encoding="utf-8").partition("\n## Manual\n")[2]
    listed = {processes.ROOT / file for file in re.findall(r"\]\((docs/[^)#]*)", index)}
    assert listed == set(others)
