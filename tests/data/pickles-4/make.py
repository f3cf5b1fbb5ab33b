"""How the files here were made, at commit 6032fa1 on Python 3.11, once with ranges off and once on."""

import runpy

runpy.run_path("../pickles-2/make.py", run_name="__main__")
