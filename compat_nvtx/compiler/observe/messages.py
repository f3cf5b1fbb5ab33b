"""Extract the useful parts of Dynamo's messages. By torch 2.8, a message has a title and hints."""

import re

_MAX_LENGTH = 400
_HINT = re.compile(r"^\s*Hint: (.*(?:\n {4}.*)*)", re.MULTILINE)
_NO_ADVICE = re.compile(r"(report|file) an issue|graph break is fundamental", re.IGNORECASE)


def short_reason(reason: str) -> str:
    """Return the title and explanation of a graph break message as one line."""
    lines = [line.strip() for line in reason.strip().splitlines()] or ["unknown"]
    explanation = next(
        (line.removeprefix("Explanation:") for line in lines if line.startswith("Explanation:")), ""
    )
    return (f"{lines[0]}:{explanation}" if explanation else lines[0])[:_MAX_LENGTH]


def hints(reason: str) -> tuple[str, ...]:
    """Return the hints in a message that say how to fix the graph break."""
    found = (" ".join(hint.split()) for hint in _HINT.findall(reason))
    return tuple(dict.fromkeys(hint for hint in found if not _NO_ADVICE.search(hint)))


def short_guard(failed_guard: str) -> str:
    """Return the first line of a guard failure, without its compile id."""
    return re.sub(r"^\s*\d+/\d+(_\d+)?: ", "", failed_guard.strip().splitlines()[0])[:_MAX_LENGTH]
