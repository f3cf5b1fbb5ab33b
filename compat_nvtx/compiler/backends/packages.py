"""Detect AOTInductor packages, so that reports can say that timing cannot see the ranges inside them."""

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
    """Do nothing. The patch's call counter records that a package was loaded."""


def has_loaded_a_package() -> bool:
    return notice_package.calls > 0


PATCHES = (notice_package,)
