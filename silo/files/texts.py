"""One reader for every format of text file. Its batches have texts where vectors will be."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice
from typing import IO, Any

from silo import limits
from silo.errors import InvalidInputError
from silo.files import delimited, jsonl, parquet
from silo.files.batch import Embeddings, file_ids
from silo.files.columns import Columns
from silo.files.delimited import Record
from silo.files.opening import Opener, open_local, opened, suffix_of
from silo.inputs.attributes import TEXT, Row
from silo.inputs.ids import Id, IdKind, kind_of

BATCH_TEXTS, _BATCH_CHARACTERS = 32, 1 << 20


def _json_records(file: IO[bytes], name: str, columns: Columns) -> Iterator[Record]:
    return ((number, row) for number, _, row in jsonl.objects(file, name, columns))


READERS: dict[str, Callable[[IO[bytes], str, Columns], Iterator[Record]]] = {
    ".parquet": parquet.records,
    ".pq": parquet.records,
    ".jsonl": _json_records,
    ".ndjson": _json_records,
    ".json": _json_records,
    ".csv": delimited.records,
    ".tsv": delimited.records,
}


def _with_text(row: Row, keys: list[str], columns: Columns) -> Row:
    """The row with its parts joined as "text". Those before the last, such as a title, stay too."""
    parts: list[str] = []
    for key in keys:
        if isinstance(value := row.get(key), int | float) and value == value:
            value = str(value)
        if isinstance(value, str):
            parts.append(value)
        elif value is not None and value == value:  # NaN is how pandas writes a missing value.
            raise InvalidInputError(f"Its {key!r} is {limits.shown(value)}, not text.")
    if not parts:
        raise InvalidInputError("It has no text. Fill that in, or remove the row.")
    if TEXT not in keys and row.get(TEXT) is not None:
        raise InvalidInputError(
            f"It has a column {TEXT!r}, which is where the encoded text is kept. Rename that, or "
            "name it with --text-column or --skip-column (text_column, skip_column in Python)."
        )
    # Some corpora begin each text with its title already.
    *heads, body = parts
    parts = [head for head in heads if not body.startswith(head) or body[len(head) :][:1].isalnum()]
    others = filter(columns.is_attribute, row)
    kept = {key: row[key] for key in others if key != keys[-1] and row[key] == row[key]}
    return kept | {TEXT: "\n".join(filter(None, [*parts, body]))}


def _batches(records: Iterator[Record], name: str, columns: Columns) -> Iterator[Embeddings]:
    # Writers of JSON leave out the keys that a row has no value for.
    if not (opening := list(islice(records, BATCH_TEXTS))):
        return
    names = list(opening[0][1])
    if not any(columns.text_among(list(row)) for _, row in opening):
        raise columns.no_text(name, names)
    id_ = columns.find_id(name, names, required=False)
    keys_of = lru_cache(64)(lambda names: columns.text_among(list(names), partly=True))
    lines = READERS[suffix_of(name)] is not parquet.records
    ids: list[Any] = []
    rows: list[Row] = []
    numbers: list[int] = []
    size = 0

    def batch() -> Embeddings:
        texts = [row[TEXT] for row in rows]
        return Embeddings(ids, texts, rows, name, numbers, lines, numbered=id_ is None)

    for number, row in chain(opening, records):
        if len(rows) == BATCH_TEXTS or size >= _BATCH_CHARACTERS:
            yield batch()
            ids, rows, numbers, size = [], [], [], 0
        numbers.append(number)
        try:
            keys = keys_of(tuple(row))
            if id_ is None and columns.id_among(list(row)):
                raise InvalidInputError("It has an id, unlike the first. Give every row one.")
            if id_ is not None and row.get(id_) is None:
                raise InvalidInputError(f"It has no {id_!r}. Every row needs one.")
            ids.append(id_ and (row[id_] if id_ in keys else row.pop(id_)))
            rows.append(_with_text(row, keys, columns))
        except InvalidInputError as error:
            raise batch().error(len(numbers) - 1, error) from None
        size += len(rows[-1][TEXT])
    yield batch()


def _ids(batch: Embeddings, kind: IdKind | None) -> list[Id]:
    return file_ids(batch.ids, kind)


def read_texts(
    name: str, columns: Columns, opener: Opener = open_local, first_id: int = 0
) -> Iterator[Embeddings]:
    """A file's rows, in batches that depend on it alone. Rows without ids count from `first_id`."""
    if (read := READERS.get(suffix_of(name))) is None:
        raise InvalidInputError(
            f"Cannot tell the format of {name}. Give texts as .jsonl, .csv, .tsv or .parquet."
        )
    kind: IdKind | None = None
    with opened(name, opener) as file:
        for batch in _batches(read(file, name, columns), name, columns):
            if batch.numbered:
                batch = replace(batch, ids=range(first_id, first_id := first_id + len(batch)))
            else:
                batch = replace(batch, ids=columns.ids(batch.ids))
            batch = replace(batch, ids=batch.checked(partial(_ids, kind=kind)))
            kind = kind_of(batch.ids)
            yield batch
