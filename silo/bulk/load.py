"""One import, from its lease to its commit."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeVar

import pyarrow as pa
from msgspec.structs import replace

from silo import limits
from silo.bulk import pieces, survey
from silo.bulk.journal import Journal, digest, take_lease
from silo.bulk.sources import Source
from silo.bulk.tasks import Runner, Task, Tools
from silo.catalog.snapshot import Snapshot
from silo.errors import InvalidInputError
from silo.format.model import Manifest, Shard
from silo.inputs.attributes import clashes
from silo.meter import Meter
from silo.quantization.codec import PLAIN
from silo.threads import spread
from silo.write import compaction
from silo.write.additions import Additions
from silo.write.mean import mean_of
from silo.write.upload import persist
from silo.write.writer import commit_members, without_keys

log = logging.getLogger(__name__)

T = TypeVar("T")
Stage = Literal["checking", "encoding", "writing"]
Progress = Callable[[Stage, int, int], object]
"""Told the stage, and then how many of how many files are checked, or documents done."""


@dataclass(frozen=True)
class ImportReport:
    files: int
    """Or blocks of a Dataset."""
    documents: int
    tokens: int
    shards: int
    reused_shards: int
    """Those among `shards` that an earlier run had finished."""


def _with_codec(before: Manifest, additions: Additions) -> Manifest:
    """The settings to write under. Where the import outweighs the collection, it sets the codec."""
    root = additions.applied(additions.first_codec(before))
    if additions.total is None or not before.copies or not 0 < before.tokens <= additions.tokens:
        return root
    whole = mean_of(root), before.documents + additions.documents, before.tokens + additions.tokens
    if (best := root.codec.refit(*whole)) == root.codec:
        return root
    # The import's own codec is the same on a rerun, whatever has been written meanwhile.
    own = PLAIN.refit(additions.total / additions.tokens, additions.documents, additions.tokens)
    return replace(root, codec=own if own.refit(*whole) == own else best)


def _bare(root: Manifest) -> Manifest:
    """What a task needs of the root."""
    return replace(root, segments=(), commits=b"", schema={}, mean=b"")


@dataclass(frozen=True)
class Import:
    sources: Sequence[Source]
    first_id: int | None
    tools: Tools
    runner: Runner
    progress: Progress | None

    def run(self) -> tuple[Snapshot, ImportReport]:
        inputs = digest([source.identity for source in self.sources], self.first_id)
        with closing(self.runner):
            return persist(self.tools.catalog, lambda _: self._attempt(inputs), Meter())

    def rehearse(self) -> list[int]:
        """Raise what `run` would for a bad row, and write nothing. Returns each source's rows."""
        start = self.tools.catalog.snapshot(Meter())
        dim = start.manifest.dim
        surveys = [survey.survey_of(one, dim, survey.NOTHING, self.tools) for one in self.sources]
        contents = survey.Contents(self.sources, surveys, self.first_id or 0, dim)
        if (additions := contents.additions(self.tools)).documents:
            contents.check_unique(self.tools)
            self._admitting(start, contents, additions)
        return [len(one.tokens) for one in surveys]

    def _attempt(self, inputs: int) -> tuple[Snapshot, ImportReport]:
        catalog, meter = self.tools.catalog, Meter()
        token, begun, leased = take_lease(catalog, inputs, meter)
        journal = Journal(catalog, leased.manifest, token, meter)
        if begun:
            log.info("Resuming an import into %r", catalog.name)
            journal.look()
        try:
            done = self._load(journal, inputs)
        except InvalidInputError:  # A rerun would fail too. After any other failure it resumes.
            journal.release()
            journal.forget()
            raise
        journal.forget()
        return done

    def _load(self, journal: Journal, inputs: int) -> tuple[Snapshot, ImportReport]:
        catalog, meter = journal.catalog, journal.meter
        contents = self._survey(journal, inputs)
        pa.default_memory_pool().release_unused()  # What reading took is of no use to writing.
        additions = contents.additions(self.tools)
        if not additions.documents:
            journal.release()
            return catalog.snapshot(meter), ImportReport(len(self.sources), 0, 0, 0, 0)
        contents.check_unique(self.tools)
        start = catalog.snapshot(meter)
        journal.admit(start.manifest)
        journal.root = root = _with_codec(self._admitting(start, contents, additions), additions)
        shards, reused = self._write(journal, contents, inputs)
        now = catalog.snapshot(meter)
        if now.manifest.documents and now.manifest.copies and now.manifest.codec != root.codec:
            journal.admit(now.manifest)
            if now.manifest.tokens <= additions.tokens:  # Else it is the import that is redone.
                target = replace(now.manifest, codec=root.codec)
                job = compaction.Job(now.manifest.segments, target, -1)
                compaction.run(catalog, now, job, self.tools.threads, meter)
        members = pieces.members(contents, shards)
        snapshot = commit_members(journal, members, additions, self._refusal(contents))
        counts = additions.documents, additions.tokens, len(shards), reused
        return snapshot, ImportReport(len(self.sources), *counts)

    def _refusal(self, contents: survey.Contents) -> InvalidInputError | None:
        """Why the import may replace no document, even one that is written while it runs."""
        if not contents.numbered or self.first_id is not None:
            return None
        return InvalidInputError(
            "These rows have no ids, and numbering them from 0 could replace documents that "
            "the collection has. Say where their numbers start, with --first-id (first_id "
            "in Python)."
        )

    def _admitting(
        self, start: Snapshot, contents: survey.Contents, additions: Additions
    ) -> Manifest:
        """The root that the documents will join. Raises, before any is written, if they cannot."""
        root, meter = start.manifest, Meter()
        if root.documents and (refusal := self._refusal(contents)):
            raise refusal
        if clashes(root.schema, additions.schema):  # The documents in the way may be replaced.
            left = without_keys(self.tools.catalog, start, contents.keys, {}, meter)
            root = additions.retyped(start, left, meter)
        contents.additions(self.tools, root)
        return root

    def _do(
        self, stage: Stage, tasks: list[Task[T]], sizes: list[int], total: int, memory: int
    ) -> list[T]:
        count = total - sum(sizes)

        def tell(more: int) -> None:
            nonlocal count
            count += more
            if self.progress:
                self.progress(stage, count, total)

        tell(0)
        return self.runner.run(tasks, memory, lambda at: tell(sizes[at]))

    def _survey(self, journal: Journal, inputs: int) -> survey.Contents:
        groups, root = list(survey.groups(self.sources)), _bare(journal.root)
        keys = [digest(inputs, at) for at in range(len(groups))]
        known = spread(lambda key: journal.recall(key, list[survey.Survey]), keys, 16)
        due = [at for at, surveys in enumerate(known) if surveys is None]
        tasks: list[Task[list[survey.Survey]]] = [
            partial(survey.survey_group, groups[at], root, journal.token, keys[at]) for at in due
        ]
        sizes = [len(groups[at]) for at in due]
        fresh = iter(self._do("checking", tasks, sizes, len(self.sources), survey.MEMORY))
        surveys = [one for group in known for one in group or next(fresh)]
        first_id = self.first_id or 0
        if first_id + sum(len(one.tokens) for one in surveys) - 1 not in limits.INT64:
            raise InvalidInputError("Counting from first_id, the ids would not fit 64 bits.")
        return survey.Contents(self.sources, surveys, first_id, root.dim)

    def _write(
        self, journal: Journal, contents: survey.Contents, inputs: int
    ) -> tuple[list[Shard], int]:
        """Every shard in order, and how many of them were there already."""
        root = _bare(journal.root)
        cut = pieces.cut(contents, root, inputs)
        known = spread(partial(pieces.finished, journal), cut, 16)
        memory = pieces.memory(root, int(contents.tokens.sum(dtype="i8")))
        due = [piece for piece, shards in zip(cut, known, strict=True) if shards is None]
        runs = pieces.runs(due, self.runner.lanes(memory))
        tasks: list[Task[list[list[Shard]]]] = [
            partial(pieces.write_run, run, root, journal.token, contents.first_id) for run in runs
        ]
        sizes = [run[-1].end - run[0].first for run in runs]
        results = self._do("writing", tasks, sizes, len(contents.keys), memory)
        fresh = (shards for result in results for shards in result)
        every = [shard for shards in known for shard in shards or next(fresh)]
        return every, sum(len(shards or ()) for shards in known)
