"""Run the command, and then say whether it has imported torch."""

import sys

from compat_nvtx.cli import main

status = main(sys.argv[1:])
print("status:", status, "torch:", "torch" in sys.modules)
