"""Attach compat_nvtx to this process. Python runs this file because its folder is on ``PYTHONPATH``.

It loads nothing until torch is imported. Any Python interpreter in the job may run it, however old.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "compat_nvtx"


def _attach() -> None:
    """Import and call the ``attach`` function, hiding any job module that shadows a standard one."""
    from importlib.machinery import PathFinder

    first, modules = sys.path[:1], sys.modules
    is_the_jobs = first != [os.path.dirname(os.__file__)]
    hidden = [name for name in sys.stdlib_module_names if is_the_jobs and PathFinder.find_spec(name, first)]
    theirs = {name: modules.pop(name) for name in hidden if name in modules}
    if hidden:
        del sys.path[0]
    try:
        __import__(os.environ["COMPAT_NVTX_JOB_ATTACH"], fromlist=["attach"]).attach()
    finally:
        if hidden:
            sys.path[:0] = first
        for name in hidden:
            modules.pop(name, None)
        modules.update(theirs)


class _Finder:
    """An import hook that attaches after torch is imported.

    If our package is importing torch, the hook waits for that import too.
    """

    importing = 0

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name == _PACKAGE:  # use the launcher's copy, which this interpreter may not have installed
            from importlib.machinery import PathFinder

            return self._followed(
                PathFinder.find_spec(
                    name, [os.path.dirname(os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER))))]
                )
            )
        if name != "torch":
            return None
        others = (each for each in sys.meta_path if id(each) != id(self) and hasattr(each, "find_spec"))
        return self._followed(next(filter(None, (each.find_spec(name, None) for each in others)), None))

    def _followed(self, spec: object) -> object:
        loader = getattr(spec, "loader", None)
        if loader is None:
            return spec
        execute = loader.exec_module

        def execute_then_attach(module: object) -> None:
            loader.exec_module = execute
            self.importing += 1
            try:
                execute(module)
                if self.importing == 1 and self in sys.meta_path:  # type: ignore[comparison-overlap]
                    self._attach_once()
            finally:
                self.importing -= 1

        loader.exec_module = execute_then_attach
        return spec

    def _attach_once(self) -> None:
        try:
            _attach()
        except Exception as error:
            signals = sys.modules.get(f"{_PACKAGE}.util.signals")  # it is among the first to be imported
            if signals is not None:
                signals.reraise_from_handler(error)
            print(f"compat_nvtx: process {os.getpid()} is not watched: {error!a}", file=sys.stderr)
        finally:
            sys.meta_path[:] = [each for each in sys.meta_path if id(each) != id(self)]


sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _FOLDER]
sys.path_importer_cache.pop(_FOLDER, None)
sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
# Run the user's own sitecustomize next. If there is none, Python ignores the ImportError as usual.
del sys.modules[__name__]
__import__(__name__)
