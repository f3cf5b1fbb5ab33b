"""Carry ranges through ``torch.export.save`` and ``load``.

A saved node's metadata is a dict of strings, and torch's loader ignores keys that it does not know. So the
file still loads where this package is not installed.
"""

from typing import Any

from ...internals.patches import Hook, around
from ...kinds import MAX_DEPTH
from ...labels import IS_TEXT, STYLE_KEYWORDS, Label, make_label
from ...util.diagnostics import warn_once
from ...util.signals import reraise_from_handler
from ..plan import tags

_SERIALIZE = "torch._export.serde.serialize"
_SAVED_KEY = "compat_nvtx_ranges_1"
"""The metadata key in saved files. Increase its version suffix whenever the tag format changes."""
_CAUSE = "torch saves and loads only the keys of a node's metadata that it knows"
_STAGE, _LOSS = "saved exports", "ranges will not survive torch.export.save"


@around(
    f"{_SERIALIZE}:GraphModuleSerializer.serialize_metadata",
    purpose="save a node's tag",
    cause=_CAUSE,
    stage=_STAGE,
    loss=_LOSS,
)
def _save(serializer: object, node: Any, *_: object, **__: object) -> Hook:
    saved = yield
    if tags.KEY in node.meta:
        saved[_SAVED_KEY] = node.meta[tags.KEY]
    return None


@around(
    f"{_SERIALIZE}:GraphModuleDeserializer.deserialize_metadata",
    purpose="load a node's tag",
    cause=_CAUSE,
    stage=_STAGE,
    loss=_LOSS,
)
def _load(deserializer: object, metadata: Any, *_: object, **__: object) -> Hook:
    meta = yield
    if _SAVED_KEY in metadata:
        meta[tags.KEY] = _checked_tag(metadata[_SAVED_KEY])
    return None


def _checked_tag(saved: str) -> str:
    """Rebuild a loaded tag from validated values, since the file is untrusted input."""
    try:
        return tags.encode(tuple(map(_checked_scope, path[:MAX_DEPTH])) for path in tags.decode(saved))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        reraise_from_handler(error)
        warn_once("damaged tag", "some ranges of a loaded program are left out, as its file has them damaged")
        return tags.OUTSIDE


def _checked_scope(scope: tags.Scope) -> tags.Scope:
    """Validate a loaded scope, and drop its slot and parameters, which need a Dynamo frame."""
    if type(scope.instance) is not int or not isinstance(scope.label, Label):
        raise TypeError("it is not a range")
    if not isinstance(scope.label.name, str | None):
        raise TypeError("its name is no text")
    style = {keyword: getattr(scope.label, keyword) for keyword in STYLE_KEYWORDS}
    label = make_label(scope.label.name, (), {**style, IS_TEXT: True})
    instance = tags.FIRST_EXPORTED + scope.instance % (8 * tags.FIRST_EXPORTED)
    return tags.Scope(instance, None, label, is_gradient=scope.is_gradient is True)


PATCHES = (_save, _load)
