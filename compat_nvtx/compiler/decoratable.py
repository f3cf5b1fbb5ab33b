"""Tell ``@NVTXRangeDecorator`` without parentheses from a range with an odd name."""

import torch

from .frames import never_compiled


@never_compiled
def is_decoratable(value: object) -> bool:
    """Classes and modules are callable, but passed alone they are names: ``NVTXRangeDecorator(self)``."""
    kind = type(value)
    if issubclass(kind, (classmethod, property)):
        return True
    return callable(value) and not issubclass(kind, (type, torch.nn.Module))
