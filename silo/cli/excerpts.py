"""The parts of a stored text that are worth a table's cell, with its matches marked."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from silo.cli.output import console, plain

if TYPE_CHECKING:
    from rich.text import Text

_OPENING, _CONTEXT = 240, 50


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


def _opening(text: str, most: int) -> str:
    return text if len(text) <= most else re.sub(r"\s+\S{0,20}$", "", text[:most]) + "..."


def _ending(text: str, most: int) -> str:
    return text if len(text) <= most else re.sub(r"^\S{0,20}\s+", "", text[-most:])


def excerpt(text: str, marks: Iterable[tuple[int, int]] = ()) -> "Text":
    """The text's opening, or what lies round the marks. Where styles do not show, [brackets] do."""
    from rich.text import Text

    def flat(part: str) -> str:
        return re.sub(r"[ \t\r\n]+", " ", part)

    shown, at, spans = Text(), 0, _merged(marks)
    form = "{}" if not spans or console().color_system else "[{}]"
    for start, end in spans:
        if len(gap := flat(text[at:start])) > 3 * _CONTEXT:
            gap = f"{_opening(gap, _CONTEXT)} {_ending(gap, _CONTEXT)}"
        shown.append(plain(gap))
        shown.append(form.format(plain(flat(text[start:end]))), "bold yellow")
        at = end
    return shown.append(plain(_opening(flat(text[at:]), _CONTEXT if spans else _OPENING)))
