"""Synthetic collections of many shapes. Their tokens form clusters, so that shards get an index."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

QUERIES = 32
_PROSE = "the moon pulls on water and yeast turns sugar into gas while bees dance to show flowers"
_WORDS, _TOPICS, _TOPIC_WORDS, _NOISES = 8000, 300, 60, 8191


class Shape(NamedTuple):
    documents: int
    """At the large size. The small one has a tenth."""
    tokens: int
    dim: int
    shard_vectors: int | None = None


SHAPES = {
    "passages": Shape(5_000, 200, 128),
    "pages": Shape(1_000, 1_030, 128),
    "short": Shape(125_000, 8, 128),
    "96-d": Shape(10_000, 100, 96),
    "1024-d": Shape(1_500, 100, 1_024),
    "single": Shape(100_000, 1, 1_024),
    "50-shards": Shape(20_000, 50, 128, 20_000),
    "500-shards": Shape(20_000, 50, 128, 2_000),
}


@dataclass
class Data:
    shape: Shape
    ids: list
    vectors: np.ndarray
    attributes: list
    queries: np.ndarray
    folder: Path

    @property
    def file(self):
        """The documents as Parquet, written on first use."""
        if not (path := self.folder / "documents.parquet").exists():
            column = pa.array(self.vectors.reshape(-1))
            for size in self.vectors.shape[:0:-1]:
                column = pa.FixedSizeListArray.from_arrays(column, size)
            table = pa.Table.from_pylist(self.attributes).append_column("id", [self.ids])
            table = table.append_column("vectors", column)
            pq.write_table(table, path, use_dictionary=False, write_statistics=False)
        return path

    def saved(self, name, array):
        np.save(path := self.folder / f"{name}.npy", array)
        return path


def texts(count, words=40):
    rng, vocabulary = np.random.default_rng(0), _PROSE.split()
    return [" ".join(rng.choice(vocabulary, words)) for _ in range(count)]


def make(shape, documents, folder):
    rng, size = np.random.default_rng(0), (documents, shape.tokens)
    words = rng.standard_normal((_WORDS, shape.dim), np.float32)
    noises = 0.35 * rng.standard_normal((_NOISES, shape.dim), np.float32)
    topics = rng.integers(_WORDS, size=(_TOPICS, _TOPIC_WORDS))
    own = topics[rng.integers(_TOPICS, size=(documents, 1)), rng.integers(_TOPIC_WORDS, size=size)]
    common = (_WORDS ** rng.random(size)).astype(int) - 1  # By Zipf's law.
    vectors = words[np.where(rng.random(size) < 0.5, own, common)]
    for some in np.array_split(vectors, 64):
        some += noises[rng.integers(_NOISES, size=some.shape[:2])]
    picked = rng.integers(shape.tokens, size=(QUERIES, 32 if shape.tokens > 1 else 1))
    queries = vectors[rng.integers(documents, size=(QUERIES, 1)), picked]
    queries += 0.7 * rng.standard_normal(queries.shape, np.float32)
    attributes = [
        {"bucket": at % 100, "book": f"book {at // 4}", "title": f"The title of document {at}"}
        for at in range(documents)
    ]
    folder.mkdir(exist_ok=True)
    return Data(shape, [f"d{at}" for at in range(documents)], vectors, attributes, queries, folder)
