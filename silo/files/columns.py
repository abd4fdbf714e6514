"""Find the columns of ids, vectors and text among a file's columns, keys or tensors."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from silo import limits
from silo.errors import InvalidInputError

_IDS = [
    ["id"],
    ["ids"],
    ["docid", "docids", "documentid", "documentids", "corpusid", "corpusids", "pid", "pids"],
    ["queryid", "queryids", "qid", "qids"],
]
PANDAS_INDEX = "__index_level_"
_WHOLE_FLOATS = 2.0**53
MASKS = ("mask", "masks", "attentionmask")
_VECTORS = ["vector", "vectors", "embedding", "embeddings", "emb", "embs"]
_TEXTS = ["text", "contents", "content", "pagecontent", "body", "passage", "abstract", "document"]


def folded(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).lower()


def named(names: Iterable[str], wanted: Collection[str]) -> list[str]:
    return [name for name in names if folded(name) in wanted]


def _listing(names: Iterable[str]) -> str:
    shown = [limits.shown(name) for name in names]
    return ", ".join(shown[:12] + ["..."] * (len(shown) > 12)) or "nothing"


class NoTextError(InvalidInputError):
    pass


@dataclass(frozen=True)
class Columns:
    """The user's choice of columns. None finds one."""

    id: str | None = None
    vector: str | None = None
    attributes: bool = True
    """Whether to read the other columns."""
    skip: int = 0
    """How many documents to pass over at the start of the file."""
    text: tuple[str, ...] | None = None
    """The columns to encode, or none to find them. None where files hold vectors."""
    ignored: tuple[str, ...] = ()
    numbering: bool = False
    """Whether the user has asked for rows without ids to be numbered."""
    string_ids: bool = False

    def wanted(self, names: Iterable[str], file: str | None = None) -> list[str]:
        """Those that are not ignored. If they are all of a `file`'s, a misspelt one is an error."""
        names = list(names)
        find = _matching if file is None else partial(_given, file)
        ignored = {find(name, names) for name in self.ignored}
        return [name for name in names if name not in ignored]

    def is_attribute(self, name: str) -> bool:
        """For a wanted column that has no other role."""
        return self.attributes and not name.startswith(PANDAS_INDEX)

    def ids(self, values: Any) -> Any:
        """A file's ids as Silo takes them. What is no id is left for `check_ids` to refuse."""
        if not set(map(type, values)) <= {str, int}:
            values = list(map(_plain_id, values))
        if self.string_ids:
            return [str(value) if type(value) is int else value for value in values]
        return values

    def id_among(self, names: list[str]) -> str | None:
        if self.id is not None:
            return _matching(self.id, names)
        exact = [[name] for name in ("id", "_id") if name in names]
        found = exact + [named(names, spellings) for spellings in _IDS]
        return next((each[0] for each in found if len(each) == 1), None)

    def text_among(self, names: list[str], *, partly: bool = False) -> list[str]:
        """The columns to encode, in order. A row, unlike a file, may have them `partly`."""
        if self.text:
            found = [_matching(name, names) for name in self.text]
        else:
            bodies = (_matching(known, names) for known in _TEXTS)
            body = next((name for name in bodies if name and name != self.id), None)
            found = [*filter(None, [_matching("title", names)]), body]
        if partly:
            return [name or "" for name in found]
        return [name for name in found if name] if all(found) else []

    def no_text(self, file: str, names: list[str]) -> NoTextError:
        wanted = _listing(self.text) if self.text else "of text"
        return NoTextError(
            f"{file} has no column {wanted} among {_listing(filter(None, names))}. Name one with "
            "--text-column (text_column in Python), or a column of vectors with --vector-column."
        )

    def find_id(self, file: str, names: list[str], *, required: bool) -> str | None:
        if self.id is not None:
            return _given(file, self.id, names)
        if found := self.id_among(names):
            return found
        if not (several := any(named(names, spellings) for spellings in _IDS)):
            if self.numbering:
                return None
            if len(index := [name for name in names if name.startswith(PANDAS_INDEX)]) == 1:
                return index[0]
        if required or several:
            numbers = "" if several else ", or number the rows with --first-id 0 (first_id)"
            raise InvalidInputError(
                f"{file} has no single id or _id column among {_listing(names)}. Name one with "
                f"--id-column (id_column in Python){numbers}."
            )
        return None

    def find_vector(self, file: str, names: list[str], candidates: list[str]) -> str:
        """`candidates` are the columns whose values could be vectors."""
        if self.vector is not None:
            return _given(file, self.vector, names)
        found = named(candidates, _VECTORS) or named(names, _VECTORS) or candidates
        if not found:
            raise InvalidInputError(
                f"{file} has no column of vectors among {_listing(names)}. Give embeddings, as "
                "lists of numbers, or encode text with --model (model in Python)."
            )
        if len(found) > 1:
            raise InvalidInputError(
                f"{file} could have its vectors in any of {_listing(found)}. Name one with "
                "--vector-column (vector_column in Python)."
            )
        return found[0]

    def expects_columns(self, names: list[str]) -> bool:
        """Whether these names are of columns, rather than of documents."""
        known = [*_VECTORS, *_IDS[0], *_IDS[1], "documents", "queries", "train", "test"]
        endings = [re.split(r"[\W_]", name)[-1] for name in names]  # As in title_embeddings.
        return bool(self.id or self.vector or named(names, known) or named(endings, _VECTORS))


def _plain_id(value: Any) -> Any:
    """Data frames turn integers into floats, and MongoDB exports wrap its ids."""
    if isinstance(value, float) and value.is_integer() and abs(value) < _WHOLE_FLOATS:
        return int(value)
    return value["$oid"] if isinstance(value, dict) and list(value) == ["$oid"] else value


def _matching(name: str, names: list[str]) -> str | None:
    """The name itself, or else the only one that differs from it by case or punctuation."""
    found = [name] if name in names else named(names, {folded(name)} - {""})
    return found[0] if len(found) == 1 else None


def _given(file: str, name: str, names: list[str]) -> str:
    if (found := _matching(name, names)) is None:
        raise InvalidInputError(f"{file} has no column {name!r}. It has {_listing(names)}.")
    return found
