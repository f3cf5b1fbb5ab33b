import os
import sys
import time

from compat_nvtx import NVTXRangeDecorator as R

os.chdir(os.sep)
with R("job"):
    with R("done"):
        pass
    print(sys.argv[1:], flush=True)
    match os.environ["ENDING"]:
        case "exit":
            sys.exit(7)
        case "exception":
            raise ZeroDivisionError
        case "wait":
            time.sleep(3)
            print(flush=True)
            time.sleep(600)
