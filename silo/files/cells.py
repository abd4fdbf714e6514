"""The type of a CSV column, from all of its cells. A column that is in any doubt stays text."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple


class _Kind(NamedTuple):
    pattern: re.Pattern[str]
    convert: Callable[[str], Any]


def _decimal(mark: str, group: str) -> _Kind:
    """Digits are grouped only before a fraction, or telephone numbers would pass."""
    point, groups = re.escape(mark), f"[{group} \xa0\u202f']"
    plain = rf"(?:0|[1-9][0-9]{{0,14}})(?:{point}[0-9]+)?(?:[eE][-+][0-9]{{1,2}})?"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{groups}[0-9]{{3}}){{1,4}}{point}[0-9]+"
    return _Kind(
        re.compile(rf"-?(?:{plain}|{grouped})"),
        lambda cell: float(re.sub(groups, "", cell).replace(mark, ".")),
    )


# None takes a leading zero, so codes such as 007 stay text.
_KINDS = [
    _Kind(re.compile(r"0|-?[1-9][0-9]{0,17}"), int),
    _Kind(re.compile("true|false", re.IGNORECASE), lambda cell: cell.lower() == "true"),
    _decimal(".", ","),
    _decimal(",", "."),
]
_MISSING = re.compile(r"|#?n/?a|nan|null|none|\\n|#[a-z/0]+[!?]", re.IGNORECASE)
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
"""A whole number in some countries, and a fraction in others."""


class Column:
    def __init__(self, separator: str) -> None:
        self._kinds, self._separator = _KINDS, separator
        self._filled = self._doubt = self._fraction = False

    def see(self, cell: str) -> None:
        if not self._kinds or _MISSING.fullmatch(cell):
            return
        self._kinds = [kind for kind in self._kinds if kind.pattern.fullmatch(cell)]
        self._filled = True
        # Files with commas between cells come from where a point starts a fraction.
        if _THOUSANDS.fullmatch(cell) and (self._separator != "," or "," in cell):
            self._doubt = True
        elif "." in cell or "," in cell:
            self._fraction = True

    def keep_text(self) -> None:
        self._kinds = []

    def value(self, cell: str) -> Any:
        """Only among numbers and truth values do words such as NA mean that a value is missing."""
        if self._kinds and self._filled and (self._fraction or not self._doubt):
            return None if _MISSING.fullmatch(cell) else self._kinds[0].convert(cell)
        return cell or None
