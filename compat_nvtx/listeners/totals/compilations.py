"""How long torch has compiled while timing was on, and how often after the first step."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Compilations:
    total_ms: float = 0.0
    later_count: int = 0
    later_ms: float = 0.0
    """These two are of the compilations after the first step."""

    def plus(self, milliseconds: float, *, is_later: bool) -> "Compilations":
        return Compilations(
            self.total_ms + milliseconds, self.later_count + is_later, self.later_ms + milliseconds * is_later
        )
