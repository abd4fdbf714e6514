"""Write a shard's objects, and decode the head that locates every document in them."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from silo.arrays import Array, Bytes, Ints
from silo.format import columns, index, parquet
from silo.format.batch import Batch, token_sums
from silo.format.model import FORMAT, Shard, Span, checksum, damaged
from silo.quantization.codec import Codec, record_size, width
from silo.threads import spread

Put = Callable[[str, Any], None]


def codec_label(codec: Codec) -> str:
    return f"centred-{checksum(codec.direction):08x}" if codec.direction else "plain"


def write_shard(
    name: str, batches: list[Batch], dim: int, full: bool, put: Put, threads: int
) -> Shard:
    """Give each of the shard's objects to `put`, side by side, and describe them.

    It empties `batches`, so that their sign bits are held once.
    """
    metadata = {"silo.format": str(FORMAT), "silo.dim": str(dim)}
    records = [(one.records, one.counts) for one in batches if one.records is not None]
    sums = [one.record_sums() for one in batches] if len(records) == len(batches) else []
    batch = Batch.join(batches)
    head = {
        "id": pa.array(batch.ids),
        "tokens": pa.array(batch.counts.astype(np.int32)),
        "bits_sum": pa.array(token_sums(batch.bits, batch.counts)),
    }
    if sums:
        head["int8_sum"] = pa.array(np.concatenate(sums))

    def write_copy() -> dict[str, Any]:
        if not sums:
            return {}
        to = partial(put, f"{name}.int8.parquet")
        span, whole = parquet.write_alone("int8", records, metadata, to)
        return {"copy": span, "whole_copy": whole}

    def write_index() -> dict[str, Any]:
        if (data := index.build(batch.bits, batch.counts, dim, threads)) is None:
            return {}
        put(f"{name}.index", data)
        return {"index": Span.of(data)}

    def write_main() -> dict[str, Any]:
        planned = columns.plan(batch.rows)
        table = {key: column for one in planned for key, column in one.columns.items()}
        ranged = {columns.column_name(one.attribute) for one in planned if one.large}
        direction = {"silo.direction": b64encode(batch.codec.direction).decode()}
        block, to = (batch.bits, batch.counts), partial(put, f"{name}.parquet")
        spans, end, whole = parquet.write(
            "bits", block, table | head, ranged, metadata | direction, "id", to
        )
        return {
            "whole": whole,
            "bits": spans["bits"],
            "head": end,
            "columns": {one.attribute: one.written(spans) for one in planned},
        }

    copy, indexed, main = spread(lambda job: job(), [write_copy, write_index, write_main])
    return Shard(
        name,
        len(batch),
        len(batch.bits),
        full,
        codec_label(batch.codec),
        ids=columns.value_range(batch.ids),
        **(copy | indexed | main),
    )


@dataclass(frozen=True)
class Head:
    ids: Any
    counts: Array
    starts: Ints
    """Where each document's sign bits start in the shard's `bits` span."""
    bits_sums: Array
    copy_sums: Array
    footer: Any
    width: int
    record: int

    @classmethod
    def decode(cls, shard: Shard, data: Bytes, dim: int) -> "Head":
        """Checks every size that a kernel will rely on."""
        names = ["id", "tokens", "bits_sum", "int8_sum"][: 4 if shard.copy else 3]
        footer = parquet.read_footer(data)
        ids, tokens, *sums = parquet.read_columns(footer, shard.head.offset, data, names)
        counts = parquet.numbers(tokens, np.int32)
        total, prefixes = int(counts.sum(dtype=np.int64)), parquet.PREFIX * len(counts)
        if (
            len(counts) != shard.documents
            or counts.min() < 1
            or total * width(dim) + prefixes != shard.bits.size
            or (shard.copy and total * record_size(dim) + prefixes != shard.copy.size)
        ):
            raise damaged(shard.file, "its token counts do not match its size")
        starts = parquet.value_offsets(counts.astype(np.int64) * width(dim))
        bits_sums, copy_sums = (parquet.numbers(sums[at], np.uint32) for at in (0, -1))
        return cls(ids, counts, starts, bits_sums, copy_sums, footer, width(dim), record_size(dim))

    def id_at(self, rows: Ints) -> list[Any]:
        """Read from Arrow's buffers, since its scalars would cost more than a warm merge."""
        if self.id_text is None:
            return list(self.id_numbers[rows].tolist())
        edges, text = self.id_numbers.data, self.id_text
        return [str(text[edges[row] : edges[row + 1]], "utf-8") for row in rows.tolist()]

    @cached_property
    def id_text(self) -> memoryview | None:
        return memoryview(self.ids.buffers()[2]) if self.ids.type == pa.string() else None

    @cached_property
    def id_numbers(self) -> Array:
        """The integer ids, or the offsets of the strings."""
        text = self.id_text is not None
        kind = np.int32 if text else np.int64
        return np.frombuffer(self.ids.buffers()[1], kind, len(self.ids) + text)

    @property
    def nbytes(self) -> int:
        return int(self.ids.nbytes + 20 * len(self.counts) + 4 * self.footer.serialized_size)

    def bits_pieces(self, rows: Ints) -> tuple[Ints, Ints, Array]:
        """The offset, size and checksum of these documents' sign bits."""
        return self.starts[rows], self.counts[rows] * np.int64(self.width), self.bits_sums[rows]

    def copy_pieces(self, rows: Ints) -> tuple[Ints, Ints, Array]:
        prefixes = (rows + 1) * parquet.PREFIX
        offsets = (self.starts[rows] - prefixes) // self.width * self.record + prefixes
        return offsets, self.counts[rows] * np.int64(self.record), self.copy_sums[rows]
