"""Rows of a CSV or TSV file, as people and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any

from silo import limits
from silo.files.cells import Column
from silo.files.columns import Columns
from silo.files.opening import bad_row

_SEPARATORS = ("\t", ",", ";", "|")
_TITLE_LINES = 50

Record = tuple[int, dict[str, Any]]


class _QuotesError(Exception):
    """Holds a line's number, and what the parser said."""


@dataclass(frozen=True)
class _Layout:
    separator: str
    line: int
    """The last of the header, whose cells may hold line breaks."""
    names: list[str]
    quoted: bool = True

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))


def _tidy(cells: list[str]) -> list[str]:
    # Files that were joined end to end keep their byte-order marks.
    return [cell.removeprefix("\ufeff").strip() for cell in cells]


def _headers(lines: list[str]) -> Iterator[_Layout]:
    """Every way to read a header that starts on one of these lines."""
    for at, line in enumerate(lines):
        for separator in _SEPARATORS if line.strip() else ():
            for strict, rest in ((True, lines[at:]), (False, [line])):
                reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=strict)
                with suppress(csv.Error):
                    names = [cell.replace("\n", " ") for cell in _tidy(next(reader))]
                    yield _Layout(separator, at + reader.line_num, names)
                    break


def _layout(text: IO[str], name: str, columns: Columns) -> _Layout:
    """The header is the first line that names a text and an id, or else a text."""
    if not (layouts := list(_headers(list(islice(text, _TITLE_LINES))))):
        raise ValueError("it is empty")
    with_text = [each for each in layouts if columns.text_among(columns.wanted(each.names))]
    with_id = [each for each in with_text if columns.id_among(each.names)]
    if found := with_id or with_text:
        best = min(found, key=lambda each: (each.line, -each.width))
        # Under a line as full as itself, it is more likely a row that holds a word like "abstract".
        if with_id or all(each.width < best.width for each in layouts if each.line < best.line):
            return best
    widest = max(layouts[: 3 * len(_SEPARATORS)], key=lambda each: each.width)
    raise columns.no_text(f"{name}, whose header should name its columns,", widest.names)


def _cells(text: IO[str], name: str, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header, but for empty ones and copies of it."""
    text.seek(0)
    reader = csv.reader(
        islice(text, layout.line, None),
        delimiter=layout.separator,
        quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    width, end = len(layout.names), layout.line
    named = max(at for at, each in enumerate(layout.names, 1) if each)
    try:
        for row in reader:
            line, end, cells = end + 1, layout.line + reader.line_num, _tidy(row)
            if not any(cells) or cells[:named] == layout.names[:named]:
                continue
            if len(cells) < named or any(cells[width:]):
                raise bad_row(
                    name,
                    f"line {line}",
                    f"The header has {named} cells, and this has {len(cells)}. Give a cell for "
                    f"each column, and put quotes round any that holds {layout.separator!r} or a "
                    "line break.",
                )
            yield line, cells[:width]
    except csv.Error as error:
        raise _QuotesError(end + 1, error) from None


def _typed(text: IO[str], name: str, layout: _Layout) -> list[Column]:
    found = [Column(layout.separator) for _ in layout.names]
    for _, cells in _cells(text, name, layout):
        for column, cell in zip(found, cells, strict=False):
            column.see(cell)
    return found


def records(file: IO[bytes], name: str, columns: Columns) -> Iterator[Record]:
    """Each row's line and cells. Ids, titles and texts are always text."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ATTRIBUTE_SIZE))
    text = io.TextIOWrapper(file, "utf-8-sig")
    layout = _layout(text, name, columns)
    try:
        types = _typed(text, name, layout)
    except _QuotesError as error:
        if layout.separator != "\t":
            line, cause = error.args
            raise bad_row(
                name,
                f"line {line}",
                f'Its quotes do not pair up ({cause}). Write a quote inside a cell as "".',
            ) from None
        # Plain TSV has no quoting, and a text may start with a quote.
        layout = replace(layout, quoted=False)
        types = _typed(text, name, layout)
    names = [each or f"column {at}" for at, each in enumerate(layout.names, 1)]
    if len(set(names)) < len(names):
        raise ValueError("two of its columns have the same name")
    wanted = columns.wanted(names, name)
    for verbatim in (*columns.text_among(wanted), columns.id_among(wanted)):
        if verbatim:
            types[names.index(verbatim)].keep_text()
    for line, cells in _cells(text, name, layout):
        typed = zip(names, types, cells, strict=False)
        row = {
            key: column.value(cell) for key, column, cell in typed if cell or key in layout.names
        }
        yield line, {key: row[key] for key in wanted if key in row}
