"""What is worth passing on from Dynamo's messages. By torch 2.8 they have a title and hints."""

import re

_MAX_LENGTH = 400
_HINT = re.compile(r"^\s*Hint: (.*(?:\n {4}.*)*)", re.MULTILINE)
_NO_ADVICE = re.compile(r"(report|file) an issue|graph break is fundamental", re.IGNORECASE)


def short_reason(reason: str) -> str:
    lines = [line.strip() for line in reason.strip().splitlines()] or ["unknown"]
    explanation = next(
        (line.removeprefix("Explanation:") for line in lines if line.startswith("Explanation:")), ""
    )
    return (f"{lines[0]}:{explanation}" if explanation else lines[0])[:_MAX_LENGTH]


def hints(reason: str) -> tuple[str, ...]:
    """Those that say how to mend the break."""
    found = (" ".join(hint.split()) for hint in _HINT.findall(reason))
    return tuple(dict.fromkeys(hint for hint in found if not _NO_ADVICE.search(hint)))


def short_guard(failed_guard: str) -> str:
    return re.sub(r"^\s*\d+/\d+(_\d+)?: ", "", failed_guard.strip().splitlines()[0])[:_MAX_LENGTH]
