"""One reader for every format of embedding file."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from silo import limits
from silo.errors import InvalidInputError, NotFoundError
from silo.files import jsonl, parquet, tensors, texts
from silo.files.batch import Embeddings, arrays_of, dimension_of, file_ids
from silo.files.columns import MASKS, Columns, named
from silo.files.opening import Opener, open_local, opened, suffix_of
from silo.inputs.ids import IdKind, kind_of, listed
from silo.inputs.vectors import document_rows

FilePath = str | os.PathLike[str]

_READERS: dict[str, Callable[[IO[bytes], str, Columns], Iterator[Embeddings]]] = {
    ".parquet": parquet.read,
    ".pq": parquet.read,
    ".npy": tensors.read_npy,
    ".npz": tensors.read_npz,
    ".safetensors": tensors.read_safetensors,
    ".jsonl": jsonl.read,
    ".ndjson": jsonl.read,
    ".json": jsonl.read,
}


def holds_text(name: str, columns: Columns) -> bool:
    """Arrays are vectors, even where other files are text."""
    return columns.text is not None and suffix_of(name) not in _READERS.keys() - texts.READERS


def to_read(folder: str, names: Iterable[str], columns: Columns) -> list[str]:
    """Those of a folder's files that it stands for, in order."""
    # Writers of data sets leave their own records beside the data, as .json or hidden.
    suffixes = (_READERS if columns.text is None else texts.READERS).keys() - {".json"}
    found = sorted(name for name in names if suffix_of(name) in suffixes and name[0] not in "._")
    if columns.text is not None and any(name.startswith("corpus.") for name in found):
        found = [name for name in found if not name.startswith("queries.")]  # BEIR's layout.
    if not found:
        kind = "embedding" if columns.text is None else "text"
        raise NotFoundError(
            f"{folder} is neither a file nor a folder with {kind} files directly in it: "
            f"{', '.join(sorted(suffixes))}."
        )
    return found


def local_files(paths: FilePath | Iterable[FilePath], columns: Columns) -> list[str]:
    """The paths, with each local folder replaced by the files to read directly in it."""
    names: list[str] = []
    given: Iterable[FilePath] = [paths] if isinstance(paths, str | os.PathLike) else paths
    for path in (os.fspath(each) for each in given):
        if not (folder := Path(path).expanduser()).is_dir():
            names.append(path)
            continue
        inside = (file.name for file in folder.iterdir())
        names += [str(folder / name) for name in to_read(path, inside, columns)]
    return names


def _batches(name: str, opener: Opener, columns: Columns) -> Iterator[Embeddings]:
    if (read := _READERS.get(suffix_of(name))) is None:
        raise InvalidInputError(
            f"Cannot read vectors from {name}. Give .parquet, .npy, .npz, .safetensors or .jsonl, "
            "or encode text with --model (model in Python)."
        )
    with opened(name, opener) as file:
        yield from filter(len, read(file, name, columns))


def _masked(batch: Embeddings) -> Embeddings:
    """A model's raw output is padded with vectors that are not zero, which its mask tells."""
    rows = batch.attributes
    names = getattr(rows, "column_names", None) or (rows[0] if rows else ())
    if not (found := named(names, MASKS)):
        return batch
    masks = [row.get(found[0]) for row in listed("attributes", rows)]
    if not any(isinstance(mask, list) and 0 in mask for mask in masks):
        return batch
    documents = arrays_of(batch)
    for at, (tokens, mask) in enumerate(zip(documents, masks, strict=True)):
        # A mask of another length is that of the model's input, which was pooled or pruned.
        if isinstance(mask, list) and len(mask) == len(tokens) and tokens.dtype != np.uint8:
            documents[at] = np.where([[value != 0] for value in mask], tokens, 0)
    return replace(batch, vectors=documents)


def _stray(value: Any) -> str | None:
    """The first thing in a document's vectors that is not a number."""
    if isinstance(value, np.ndarray):
        return None if value.dtype.kind in "fiu" else _stray(value.tolist())
    if hasattr(value, "as_py"):
        return _stray(value.as_py())
    if isinstance(value, list):
        return next(filter(None, map(_stray, value)), None)
    if isinstance(value, str):
        return f"the text {limits.shown(value)}"
    if isinstance(value, bool | bytes | dict):
        return limits.shown(value)
    return "a null" if value is None else None


def _settled(batch: Embeddings, kind: IdKind | None) -> Embeddings:
    ids = file_ids(batch.ids, kind)
    try:
        if not batch.dim:
            raise InvalidInputError("It holds no vector. Give a list of numbers, or lists of them.")
        document_rows(batch.vectors, ids, batch.dim)
    except InvalidInputError:
        # Once `checked` has cut the batch down, the last document is the one at fault.
        if stray := _stray(batch.vectors[-1]):
            raise InvalidInputError(f"Its vectors hold {stray}, where numbers belong.") from None
        raise
    return replace(batch, ids=ids)


def read_embeddings(
    paths: FilePath | Iterable[FilePath],
    columns: Columns | None = None,
    *,
    opener: Opener = open_local,
    dim: int | None = None,
    skip: int = 0,
    first_id: int = 0,
) -> Iterator[Embeddings]:
    """Stream the files' rows in order, some megabytes at a time.

    `skip` passes over that many documents at the start of each file.
    Rows without ids count from `first_id`, across files. All ids are of one kind, and all vectors
    of one dimension: `dim`, or else the first one's. The values are not looked at: pass the step
    that encodes them to `Embeddings.checked`, so that a NaN or a bad attribute is named by its row.
    """
    columns, count = replace(columns or Columns(), skip=skip), first_id
    kind: IdKind | None = None
    for name in local_files(paths, columns):
        for batch in _batches(name, opener, columns):
            dim = dim or dimension_of(batch.vectors)
            ids = range(count, count + len(batch)) if batch.ids is None else columns.ids(batch.ids)
            batch = replace(batch, ids=ids, dim=dim, numbered=batch.ids is None)
            batch = batch.checked(partial(_settled, kind=kind))
            kind, count = kind_of(batch.ids), count + len(batch)
            yield _masked(batch)
