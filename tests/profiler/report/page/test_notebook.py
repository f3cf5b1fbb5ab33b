"""The example notebook, in a real kernel whose user has never set the switch."""

import json
import re

import pytest

from support import processes
from support.program_files import programs_beside

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)
EXECUTE = PROGRAMS / "executes_a_notebook.py"


def test_a_cell_displays_the_page_with_the_cells_own_lines(tmp_path, opened):
    notebook = processes.ROOT / "examples" / "profile.ipynb"
    text = processes.run(EXECUTE, notebook, cwd=tmp_path, on=False, from_scratch=True).stdout
    assert text.startswith("compat_nvtx timing") and "ENABLE_NVTX_DECORATOR=1" in text
    cell = (tmp_path / "cell.html").read_text(encoding="utf-8")
    (tmp_path / "dark.html").write_text(f'<body data-jp-theme-light="false">{cell}', encoding="utf-8")
    notebook = opened(tmp_path / "dark.html", width=800, color_scheme="null")
    frame = notebook.frame_locator("iframe")
    assert re.search(r"Cell In\[\d+\]:\d+ .*x\.double\(\)", frame.locator("#peak").inner_text())
    assert frame.locator("body").evaluate("() => matchMedia('(prefers-color-scheme: dark)').matches")
    notebook.wait_for_function("document.querySelector('iframe').style.height")
    assert frame.locator("html").evaluate("each => each.scrollHeight <= innerHeight")
    # Jupyter takes these out of a notebook that it does not trust.
    assert not notebook.locator("pre").is_visible()
    # The style of a trusted notebook that is open beside it still applies, as does JupyterLab's own.
    notebook.locator("script, iframe").evaluate_all("all => all.forEach(each => each.remove())")
    notebook.add_style_tag(content="body pre { white-space: pre-wrap; word-break: break-all }")
    table = notebook.locator("pre")
    assert table.is_visible() and table.inner_text().startswith("compat_nvtx timing")
    assert table.evaluate("each => getComputedStyle(each).whiteSpace") == "pre"
    assert (tmp_path / "before.html").exists()


def test_it_imports_only_what_is_installed_with_the_library():
    cells = json.loads((processes.ROOT / "examples" / "profile.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert set(re.findall(r"^(?:import|from) (\w+)", code, re.M)) == {"torch", "compat_nvtx"}
