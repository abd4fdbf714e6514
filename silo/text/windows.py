"""Cut a text into windows that a model reads whole."""

import re
from collections.abc import Callable
from itertools import pairwise

from silo.errors import InvalidInputError

Span = tuple[int, int]

# A window had best end with a sentence, or else with a word.
_BREAKS = re.compile(r"[.!?]\s+|[\n\u3002]\s*"), re.compile(r"\s+")
_FILL, _LEEWAY = 0.85, 0.12


def _cut(text: str, near: int, reach: int) -> int:
    for pattern in _BREAKS:
        if ends := [match.end() for match in pattern.finditer(text, near - reach, near + reach)]:
            return min(ends, key=lambda end: abs(end - near))
    return near


def windows(text: str, load: Callable[[str], float], span: Span | None = None) -> list[Span]:
    """Spans of like length that cover the text. `load` is above 1 for a text that would be cut."""
    start, end = span or (0, len(text))
    if (share := load(text[start:end])) <= 1:
        return [(start, end)]
    if end - start < 2:
        raise InvalidInputError("The model's prompt leaves no room for text. Shorten the prompt.")
    count = min(int(share / _FILL) + 1, end - start)
    size = (end - start) / count
    reach = int(min(max(size * _LEEWAY, 12), size / 2))
    cuts = {_cut(text, start + round(at * size), reach) for at in range(1, count)}
    edges = sorted(cuts | {start, end})
    return [found for part in pairwise(edges) for found in windows(text, load, part)]
