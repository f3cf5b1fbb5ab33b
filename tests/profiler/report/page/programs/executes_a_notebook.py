import sys

import nbclient
import nbformat

notebook = nbformat.read(sys.argv[1], as_version=4)
nbclient.execute(notebook, timeout=600)
outputs = [each.get("data", {}) for cell in notebook.cells for each in cell.get("outputs", ())]
(shown,) = [each for each in outputs if "<iframe" in each.get("text/html", "")]
open("cell.html", "w", encoding="utf-8").write(shown["text/html"])
print(shown["text/plain"])
