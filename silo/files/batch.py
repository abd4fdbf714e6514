"""Some rows of an embedding file, which remember where they came from."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from silo.arrays import Array, bounds
from silo.errors import InvalidInputError
from silo.files.opening import bad_row
from silo.inputs.ids import Id, IdKind, check_ids, kind_of
from silo.inputs.vectors import document_rows

T = TypeVar("T")

BATCH_BYTES, BATCH_ROWS = 16 << 20, 65_536


@dataclass(frozen=True)
class Embeddings:
    """`ids`, `vectors` and `attributes` are in forms that `Collection.upsert` takes."""

    ids: Any
    vectors: Any
    attributes: Any
    file: str
    rows: Sequence[int]
    """Line numbers in a text file. Elsewhere row numbers, from 0."""
    text: bool = False
    dim: int = 0
    numbered: bool = False
    """Whether the file has no ids, so that these count its rows."""

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, rows: slice) -> "Embeddings":
        return replace(
            self,
            ids=self.ids[rows],
            vectors=self.vectors[rows],
            attributes=None if self.attributes is None else self.attributes[rows],
            rows=self.rows[rows],
        )

    def place(self, at: int) -> str:
        return f"line {self.rows[at]}" if self.text else f"row {self.rows[at]} (from 0)"

    def error(self, at: int, cause: object) -> InvalidInputError:
        if not self.file:
            return InvalidInputError(str(cause))
        if str(cause).startswith("The attribute "):
            cause = f"{cause} To leave it out, give --skip-column (skip_column in Python)."
        return bad_row(self.file, self.place(at), cause)

    def checked(self, use: Callable[["Embeddings"], T]) -> T:
        """`use(self)`, with any `InvalidInputError` naming the first row that causes one.

        That row is found by running `use` on shorter batches, so it must change nothing.
        """
        try:
            return use(self)
        except InvalidInputError as error:
            cause = error
        good, bad = 0, len(self)
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                use(self.part(slice(middle)))
                good = middle
            except InvalidInputError as error:
                cause, bad = error, middle
        raise self.error(bad - 1, cause) from None


def arrays_of(batch: Embeddings) -> list[Array]:
    """Each document's (tokens, dim) rows, as given."""
    blocks, counts = document_rows(batch.vectors, batch.ids, batch.dim)
    edges, starts = bounds(counts), bounds(np.array([len(block) for block in blocks]))
    homes = (starts[:-1].searchsorted(edges[:-1], "right") - 1).tolist()
    return [
        blocks[home][first - starts[home] : end - starts[home]]
        for home, (first, end) in zip(homes, pairwise(edges.tolist()), strict=True)
    ]


def file_ids(given: Any, kind: IdKind | None = None) -> list[Id]:
    """A batch's ids, checked, where those before them were of this kind."""
    try:
        ids = check_ids(given)
        if kind not in (None, kind_of(ids)):
            raise InvalidInputError(f"The rows before it have {kind} ids. Use one kind throughout.")
    except InvalidInputError as error:
        if (types := set(map(type, given))) <= {str, int} and (int in types or kind == "integer"):
            hint = "--string-ids (string_ids in Python) reads every id as a string."
            raise InvalidInputError(f"{error} {hint}") from None
        raise
    return ids


def dimension_of(vectors: Any) -> int:
    """The dimension of the first vector, in any form and at any depth. 0 if there is none."""
    kind = getattr(vectors, "type", None)
    tensors = getattr(kind, "shape", None)
    if tensors or (len(getattr(vectors, "shape", ())) > 1 and not _holds_objects(vectors)):
        packed = str(getattr(vectors, "dtype", getattr(kind, "value_type", ""))).endswith("uint8")
        return int((tensors or vectors.shape)[-1]) * (8 if packed else 1)
    for item in vectors if _is_list(vectors) else ():
        if _is_list(item):
            if dim := dimension_of(item):
                return dim
        elif item is not None and getattr(item, "is_valid", True):
            packed = str(getattr(item, "dtype", getattr(item, "type", ""))).endswith("uint8")
            return len(vectors) * (8 if packed else 1)
    return 0


def _holds_objects(array: Any) -> bool:
    return str(getattr(array, "dtype", "")) == "object"


def _is_list(value: Any) -> bool:
    valid = getattr(value, "is_valid", True) and getattr(value, "ndim", 1)
    return bool(valid) and isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)
