"""The example notebook, in a real kernel whose user has never set the switch."""

import pytest

from support import processes

pytestmark = pytest.mark.fresh
EXECUTE = """
import nbclient, nbformat, sys
notebook = nbformat.read(sys.argv[1], as_version=4)
nbclient.execute(notebook, timeout=600)
outputs = [each.get("data", {}) for cell in notebook.cells for each in cell.get("outputs", ())]
(shown,) = [each for each in outputs if "<iframe" in each.get("text/html", "")]
open("cell.html", "w", encoding="utf-8").write(shown["text/html"])
print(shown["text/plain"])
"""


def test_a_cell_displays_the_page_with_the_cells_own_lines(tmp_path, opened):
    notebook = processes.ROOT / "examples" / "profile.ipynb"
    text = processes.run("-c", EXECUTE, notebook, cwd=tmp_path, on=False, from_scratch=True).stdout
    assert text.startswith("compat_nvtx timing") and "ENABLE_NVTX_DECORATOR=1" in text
    frame = opened(tmp_path / "cell.html", width=800).frame_locator("iframe")
    assert "x.double()" in frame.locator("#peak").inner_text()
    assert (tmp_path / "before.html").exists()
