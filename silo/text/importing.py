"""Import files of text: check every row, encode each once, and then load them as any vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from silo.bulk.buckets import Buckets
from silo.bulk.load import Import, ImportReport
from silo.bulk.sources import File, Source, unchanged
from silo.catalog.snapshot import Snapshot
from silo.files.batch import Embeddings
from silo.files.embeddings import holds_text
from silo.files.texts import read_texts
from silo.text.memo import Memo


@dataclass(frozen=True)
class TextFile:
    file: File
    memo: Memo
    rehearsal: bool
    """Whether each text is only checked, and has a stand-in for its vectors."""

    @property
    def identity(self) -> tuple[str, ...]:
        return *self.file.identity, self.memo.model

    @property
    def size(self) -> int:
        return self.file.size

    def read(self, buckets: Buckets, dim: int, skip: int, first_id: int) -> Iterator[Embeddings]:
        file = self.file
        for batch in read_texts(
            file.name, file.columns, partial(file.open, buckets), first_id - skip
        ):
            if skip < len(batch):
                vectors = self._vectors(batch, dim)
                yield replace(batch, vectors=vectors, dim=dim).part(slice(skip, None))
            skip = max(0, skip - len(batch))

    def _vectors(self, batch: Embeddings, dim: int) -> Any:
        if not self.rehearsal:
            return self.memo.vectors(batch.vectors)
        batch.checked(lambda some: list(map(self.memo.encoder.check_length, some.vectors)))
        return np.ones((len(batch), dim))

    def check(self, buckets: Buckets) -> None:
        self.file.check(buckets)


def _sources(files: Sequence[File], memo: Memo, *, rehearsal: bool) -> list[Source]:
    return [
        TextFile(file, memo, rehearsal) if holds_text(file.name, file.columns) else file
        for file in files
    ]


def run(job: Import, files: Sequence[File], memo: Memo) -> tuple[Snapshot, ImportReport]:
    """Do `job` on the files. Encoding can take hours, so any bad row is found before it starts."""
    buckets, tell = job.tools.buckets, job.progress or (lambda *_: None)
    sources = _sources(files, memo, rehearsal=False)
    counts = replace(job, sources=_sources(files, memo, rehearsal=True)).rehearse()
    texts = [pair for pair in zip(sources, counts, strict=True) if isinstance(pair[0], TextFile)]
    done, total = 0, sum(count for _, count in texts)
    tell("encoding", done, total)
    for source, _ in texts:
        with unchanged([source], buckets):
            for batch in source.read(buckets, 0, 0, 0):
                tell("encoding", done := done + len(batch), total)
    result = replace(job, sources=sources).run()
    memo.clear()
    return result
