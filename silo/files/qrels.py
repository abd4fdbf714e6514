"""Relevance judgments: BEIR's table, TREC's qrels, or JSON of {query: {document: grade}}."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from silo import limits
from silo.errors import InvalidInputError
from silo.files.columns import folded
from silo.files.opening import bad_row, opened, suffix_of, text_lines

Qrels = dict[str, dict[str, int]]

_HEADINGS = [
    {"queryid", "qid", "query", "topic", "topicid"},
    {"corpusid", "docid", "documentid", "docno", "doc", "document", "pid", "passageid"},
    {"score", "relevance", "rel", "grade", "label", "judgment", "judgement"},
]
_SEPARATORS = ("\t", ",", ";", "|", None)
_FORMS = "Give query-id, corpus-id and score (BEIR), or query, 0, document and grade (TREC)."


class _Layout(NamedTuple):
    separator: str | None
    """None is any white space."""
    width: int
    columns: tuple[int, ...]
    """Those of the query, the document and the grade."""


def _grade(text: str) -> int | None:
    """A whole number, however a spreadsheet spells it."""
    try:
        value = float(re.sub(r",0{1,2}$", "", text))
    except ValueError:
        return None
    return int(value) if value.is_integer() and abs(value) < 1000 else None


def _cells(line: str, separator: str | None) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator)) if separator else line.split()
    except csv.Error:
        return []
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _headed(line: str) -> _Layout | None:
    for separator in _SEPARATORS:
        names = [folded(cell) for cell in _cells(line, separator)]
        found = [[at for at, name in enumerate(names) if name in known] for known in _HEADINGS]
        if all(len(places) == 1 for places in found):
            return _Layout(separator, len(names), tuple(places[0] for places in found))
    return None


def _bare(line: str) -> _Layout | None:
    for separator in _SEPARATORS:
        cells = _cells(line, separator)
        trec = len(cells) == 4 and re.fullmatch(r"Q?[0-9.]+", cells[1], re.IGNORECASE)
        if (trec or len(cells) == 3) and _grade(cells[-1]) is not None:
            return _Layout(separator, len(cells), (0, len(cells) - 2, len(cells) - 1))
    return None


def _table(name: str, lines: list[tuple[int, str]]) -> Iterator[tuple[int, str, str, int]]:
    """Each judgment's line, query, document and grade. What stands above a header is a title."""
    layout = None
    for at, (_, line) in enumerate(lines[:20]):
        if layout := _headed(line):
            lines = lines[at + 1 :]
            break
        if _bare(line):
            break
    for number, line in lines:
        if not line.strip(' \t,;|"'):
            continue
        layout = layout or _bare(line)
        cells = _cells(line, layout.separator) if layout else []
        if layout and max(layout.columns) < len(cells) <= layout.width:
            query, document, grade = (cells[at] for at in layout.columns)
            if query and document and (whole := _grade(grade)) is not None:
                yield number, query, document, whole
                continue
        if not line.startswith("#") and not (layout and _headed(line) == layout):
            cause = f"{limits.shown(line)} is not a judgment with a whole-number grade. {_FORMS}"
            raise bad_row(name, f"line {number}", cause)


def checked_qrels(given: Any, name: str = "qrels") -> Qrels:
    """A mapping of judgments, with its ids as text."""
    if not isinstance(given, Mapping) or not all(isinstance(v, Mapping) for v in given.values()):
        raise InvalidInputError(f"{name} must map each query's id to {{document id: grade}}.")
    qrels: Qrels = {}
    for query, grades in given.items():
        for document, grade in grades.items():
            if (whole := _grade(str(grade))) is None:
                raise InvalidInputError(
                    f"In {name}, the grade of document {document!r} for query {query!r} is "
                    f"{limits.shown(grade)}. Give a whole number below 1,000."
                )
            qrels.setdefault(str(query), {})[str(document)] = whole
    return qrels


def read_qrels(path: str | os.PathLike[str]) -> Qrels:
    """Grades by query and document. Ids stay text, so `007` stays `007`."""
    name = os.fspath(path)
    with opened(name) as file:
        if suffix_of(name) == ".json":
            try:
                return checked_qrels(json.load(io.TextIOWrapper(file, "utf-8-sig")), name)
            except json.JSONDecodeError as error:
                cause = f"It is not valid JSON ({error.msg}, column {error.colno})."
                raise bad_row(name, f"line {error.lineno}", cause) from None
        lines = list(text_lines(file))
    qrels: Qrels = {}
    for number, query, document, grade in _table(name, lines):
        if qrels.setdefault(query, {}).setdefault(document, grade) != grade:
            cause = f"An earlier line grades document {document!r} otherwise for query {query!r}."
            raise bad_row(name, f"line {number}", f"{cause} Keep one of them.")
    if not qrels:
        raise InvalidInputError(f"{name} holds no judgments. {_FORMS}")
    return qrels
