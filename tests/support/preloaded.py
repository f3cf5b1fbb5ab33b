"""An interpreter that has started torch's compilers, and forks for each program. That saves seconds a test.

It never imports compat_nvtx, so each program still makes the import-time choice anew. The processes that
``compat-nvtx run`` and ``audit`` start are forks too, made before the command has imported anything.
Tests of how a process starts and ends ask for a real one, with ``from_scratch``.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import traceback

MOST_CHILDREN = {"run": 1, "audit": 3}


def serve():
    """Returns only in a child, with its request."""
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def fork_spares(count):
    """Each waits to be told what to run, and ends if its parent does first."""
    spares = []
    for _ in range(count):
        reading, writing = os.pipe()
        if (spare := os.fork()) == 0:
            for unused in (writing, *(pipe for _, pipe in spares)):
                os.close(unused)
            with open(reading) as pipe:
                request = pipe.read()
            if not request:
                os._exit(0)
            arguments, variables, is_audited, timeout = json.loads(request)
            if is_audited:
                os.setsid(), os.dup2(2, 1)
            run(arguments, variables, timeout)
        os.close(reading)
        spares.append((spare, writing))
    return spares


def start_children_in(spares, timeout):
    def start(command, variables, is_audited):
        spare, writing = spares.pop()
        with open(writing, "w") as pipe:
            json.dump([command[1:], variables, is_audited, timeout], pipe)
        return spare

    class Popen(subprocess.Popen):
        def _execute_child(self, command, *options):
            is_audited = command[1:3] == ["-m", "compat_nvtx.audit.child"]
            is_a_job = command[0] == sys.executable and "COMPAT_NVTX_JOB" in (options[5] or ())
            if not (is_audited or is_a_job):
                return super()._execute_child(command, *options)
            self.pid, self._child_created = start(command, options[5], is_audited), True

    subprocess.Popen = Popen


def become(arguments, variables, folder, streams, timeout):
    for number, path in enumerate((os.devnull, *streams)):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), number)
    os.chdir(folder)
    if arguments[:2] == ["-m", "compat_nvtx"] and arguments[2] in MOST_CHILDREN:
        start_children_in(fork_spares(MOST_CHILDREN[arguments[2]]), timeout)
    run(arguments, variables, timeout)


def run(arguments, variables, timeout):
    os.environ.clear()
    os.environ.update(variables)
    signal.alarm(timeout)
    sys.path[:1] = [os.getcwd(), *variables["PYTHONPATH"].split(os.pathsep)]
    sys.path_importer_cache.clear()
    status = 0
    try:
        if "COMPAT_NVTX_JOB" in variables:  # as its import of torch would have done
            importlib.import_module("compat_nvtx.profiler.live.attach").attach()
        run_as_main(*arguments)
    except SystemExit as ending:
        status = ending.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    # What Python does at its end, but for taking torch's modules apart, which takes a second.
    threading._shutdown(), atexit._run_exitfuncs(), sys.stdout.flush(), sys.stderr.flush()
    os._exit(status)


def run_as_main(first, *rest):
    if first == "-m":
        sys.argv = list(rest)
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv, source = ["-c", *rest[1:]], rest[0]
        main = sys.modules["__main__"] = type(sys)("__main__")
        exec(compile(source, "<string>", "exec"), vars(main))
    else:
        sys.argv, sys.path[0] = [first, *rest], os.path.dirname(os.path.abspath(first))
        runpy.run_path(os.path.abspath(first), run_name="__main__")


if __name__ == "__main__":
    from quicker import compile_sooner

    del sys.path[0]  # this folder has modules with the names of others
    sys.path.insert(0, "")
    import torch

    # The first compilation of a process takes seconds longer than any other.
    torch.compile(lambda x: (x @ x).sin())(torch.eye(2))
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    gc.freeze()  # so that a child's collector leaves the shared pages alone
    compile_sooner()
    become(*serve())
