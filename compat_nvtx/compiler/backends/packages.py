"""A package of AOTInductor calls NVTX itself, so timing cannot see its ranges. The table must say so."""

from ...environment import TORCH
from ...internals.patches import around

_MODULE = "torch.export.pt2_archive._package" if TORCH >= (2, 8) else "torch._inductor.package.package"


@around(
    f"{_MODULE}:AOTICompiledModel.__init__",
    purpose="notice a package, whose ranges timing cannot see",
    cause="torch has no hook for loading a package",
    stage="AOTInductor",
    loss="a timing table will not say that it lacks the ranges inside a package",
)
def notice_package(*_: object, **__: object) -> None:
    """The patch counts its calls."""


def has_loaded_a_package() -> bool:
    return notice_package.calls > 0


PATCHES = (notice_package,)
