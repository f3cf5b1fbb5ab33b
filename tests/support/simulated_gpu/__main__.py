import os
import sys

from building import variables

os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | variables())
