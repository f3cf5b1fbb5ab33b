import subprocess
import sys

if len(sys.argv) == 1:
    for name in "ab":
        subprocess.run([sys.executable, __file__, name])
else:
    import compat_nvtx

    with compat_nvtx.NVTXRangeDecorator(sys.argv[1]):
        pass
