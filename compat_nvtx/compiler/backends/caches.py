"""Add tags to the keys of torch's compile caches, and keep code that has lost its ranges out of them."""

import functools
import hashlib
import os
import sys
from pathlib import Path
from typing import Any

from ...internals.autograd_graph import is_compiled_by_autograd
from ...internals.fallbacks import failures
from ...internals.patches import Hook, Instead, around
from ..plan import tags, traced_lines
from ..plan.outcome import notes
from .inductor import require_ranges

_STAGE = "the compile caches"
_GRAPH_KEY = "FxGraphHashDetails"


@functools.cache
def code_version() -> str:
    """Return a hash of this package's source, so that an upgrade never loads stale generated code."""
    package = Path(__file__).parents[2]
    sources = sorted(package.rglob("*.py")) or sorted(package.rglob("*.pyc"))
    # A zip file has no sources to read. A random version then prevents any reuse between processes.
    if not sources:
        return os.urandom(16).hex()
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@around(
    f"torch._inductor.codecache:{_GRAPH_KEY}.__init__",
    purpose="put tags in the keys of Inductor's and AOTAutograd's caches",
    cause="the keys leave out the metadata of nodes",
    stage=_STAGE,
)
def add_tags_to_key(details: Any, gm: Any, *_: object, **__: object) -> None:
    nodes = [] if gm is None else list(tags.nodes_of(gm))
    # Record the source lines now, since a cache hit skips code generation.
    traced_lines.note(nodes)
    if found := [
        f"{index}:{node.meta[tags.KEY]}" for index, node in enumerate(nodes) if tags.KEY in node.meta
    ]:
        # After a failure the hooks below may be broken too, so use a random key that can never be hit.
        # Compiled autograd also needs one, as AOTAutograd's cache does not keep the backward graph's tags.
        is_unique = failures() or (type(details).__name__ != _GRAPH_KEY and _compiles_autograd())
        details.compat_nvtx = f"{os.urandom(16).hex() if is_unique else code_version()} {found}"
        noted = notes()
        noted.tagged = True
        noted.keyed.add(type(details).__name__)


def _compiles_autograd() -> bool:
    return bool(sys.modules["torch._dynamo.config"].compiled_autograd) or is_compiled_by_autograd()


@around(
    "torch._inductor.codecache:FxGraphCache._save_graph",
    purpose="keep code that has lost its ranges out of Inductor's cache",
    cause="the key is made before the code, and nothing can veto saving it",
    stage=_STAGE,
)
def save_graph(key: str, compiled_graph: Any, *_: object, **__: object) -> Instead | None:
    noted = notes()
    if not noted.tagged or (noted.accounted_for and not noted.compiling_tags):
        return None
    try:
        require_ranges(compiled_graph)
        if _GRAPH_KEY not in noted.keyed:
            add_tags_to_key.fail("the key lacks the tags")
    except Exception as error:
        save_graph.fail(error)
    return Instead(None) if failures() else None


@around(
    "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache.save",
    purpose="keep code that has lost its ranges out of AOTAutograd's cache",
    cause="the key is made before the code, and nothing can veto saving it",
    stage=_STAGE,
)
def save_graphs(*_: object, **__: object) -> Instead | None:
    noted = notes()
    if noted.tagged and not noted.keyed - {_GRAPH_KEY}:
        add_tags_to_key.fail("the key lacks the tags")
    # A later process that loaded code without ranges could not tell why they are missing.
    return Instead(None) if noted.tagged and (failures() or noted.emptied or noted.unsupported) else None


@around(
    "torch._dynamo.package:CompilePackage.source_id_from_fn",
    purpose="keep what Dynamo precompiled with ranges on apart from what it did with them off",
    cause="the key is made of the function's name and source alone",
    since=(2, 9),
    stage=_STAGE,
)
def separate_precompiled(*_: object, **__: object) -> Hook:
    key = yield
    return Instead(hashlib.sha256(f"{key} {code_version()}".encode()).hexdigest())


PATCHES = (add_tags_to_key, save_graph, save_graphs, separate_precompiled)
