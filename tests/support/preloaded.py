"""An interpreter that has imported torch's compilers, and forks for each program. That saves seconds a test.

It never imports compat_nvtx, so each program still makes the import-time choice anew.
"""

import gc
import json
import os
import runpy
import signal
import sys


def serve():
    """Returns only in a child, with its request."""
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def become(arguments, variables, folder, streams, timeout):
    for number, path in enumerate((os.devnull, *streams)):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), number)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    signal.alarm(timeout)
    sys.path[:1] = [folder, *variables["PYTHONPATH"].split(os.pathsep)]
    sys.path_importer_cache.clear()
    first, *rest = arguments
    if first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
        return
    if first == "-c":
        sys.argv, source = ["-c", *rest[1:]], rest[0]
        main = sys.modules["__main__"] = type(sys)("__main__")
        exec(compile(source, "<string>", "exec"), vars(main))
    else:
        sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(first))
        runpy.run_path(os.path.abspath(first), run_name="__main__")


if __name__ == "__main__":
    del sys.path[0]  # this folder has modules with the names of others
    sys.path.insert(0, "")
    import torch._dynamo
    import torch._inductor.compile_fx  # noqa: F401

    gc.freeze()
    become(*serve())
