"""Check the arguments of an import, and choose where it runs."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from silo import limits
from silo.bulk.buckets import Buckets
from silo.bulk.load import Import, ImportReport, Progress
from silo.bulk.sources import File, Source, find_files
from silo.bulk.tasks import Runner, Threads, Tools
from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot
from silo.client.connection import Connection
from silo.client.texts import encoder_of
from silo.errors import InvalidInputError
from silo.files.columns import Columns
from silo.files.embeddings import holds_text
from silo.inputs.ids import listed
from silo.meter import Meter
from silo.text import importing
from silo.text.memo import Memo


def _names(option: str, given: Any) -> tuple[str, ...]:
    given = () if given is None else given
    names = tuple([given] if isinstance(given, str) else listed(option, given))
    if not all(isinstance(name, str) and name for name in names):
        raise InvalidInputError(f"{option} must be names, not {limits.shown(given)}.")
    return names


@dataclass
class Request:
    """The options of `Collection.import_files`."""

    id_column: str | None = None
    vector_column: str | None = None
    text_column: str | Sequence[str] | None = None
    skip_column: str | Sequence[str] | None = None
    first_id: int | None = None
    string_ids: bool = False
    endpoint_url: str | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        for name in ("id_column", "vector_column", "endpoint_url"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InvalidInputError(f"{name} must be a string, not {limits.shown(value)}.")
        if self.first_id is not None:
            span = limits.INT64
            self.first_id = limits.whole("first_id", self.first_id, span[0], span[-1])
        if not (self.progress is None or callable(self.progress)):
            shown = limits.shown(self.progress)
            raise InvalidInputError(f"progress must be a function, not {shown}.")

    def columns(self, has_model: bool) -> Columns:
        names = _names("text_column", self.text_column)
        text = has_model and self.vector_column is None
        if names and not text:
            raise InvalidInputError(
                "A text column needs a collection with a model, and no vector column."
            )
        return Columns(
            self.id_column,
            self.vector_column,
            text=names if text else None,
            ignored=_names("skip_column", self.skip_column),
            numbering=self.first_id is not None,
            string_ids=limits.flag("string_ids", self.string_ids),
        )

    def files(
        self, connection: Connection, paths: Any, has_model: bool, buckets: Buckets
    ) -> list[File]:
        endpoint_url = self.endpoint_url or connection.endpoint_url
        return find_files(paths, self.columns(has_model), endpoint_url, buckets)


def _is_dataset(value: Any) -> bool:
    data = sys.modules.get("ray.data")
    return data is not None and isinstance(value, data.Dataset)


def nothing() -> InvalidInputError:
    return InvalidInputError("The files hold no documents, so no collection was created.")


def reusable(paths: Any) -> Any:
    return list(paths) if isinstance(paths, Iterator) else paths


def first_dimension(
    connection: Connection, paths: Any, request: Request, *, has_model: bool
) -> int | None:
    """That of the files' first vector. With a model, the files are only looked for."""
    if _is_dataset(paths):
        raise InvalidInputError("Create the collection before importing a Dataset into it.")
    with closing(Buckets()) as buckets:
        files = request.files(connection, paths, has_model, buckets)
        if has_model:
            return None
        for file in files:
            for batch in file.read(buckets, 0, 0, 0):
                return batch.dim
    raise nothing()


def run(
    connection: Connection, catalog: Catalog, paths: Any, request: Request
) -> tuple[Snapshot, ImportReport]:
    # A Dataset can take hours to compute, so a missing collection is found first.
    has_model = catalog.snapshot(Meter()).manifest.model is not None
    with closing(Buckets()) as buckets:
        tools = Tools(catalog, buckets, connection.threads)
        runner: Runner = Threads(tools)
        sources: Sequence[Source]
        if dataset := _is_dataset(paths):
            from silo_workers.dataset import blocks

            sources = blocks(paths, request.columns(has_model=False))
        else:
            sources = files = request.files(connection, paths, has_model, buckets)
            if any(holds_text(file.name, file.columns) for file in files):
                # The model and its vectors are in this process, so Ray would not help.
                target = catalog.store.uri, catalog.name, [file.name for file in files]
                memo = Memo(encoder_of(catalog), connection.budgets.folder(), target)
                job = Import(files, request.first_id, tools, runner, request.progress)
                return importing.run(job, files, memo)
        if not sources:
            return catalog.snapshot(Meter()), ImportReport(0, 0, 0, 0, 0)
        if dataset or connection.on_ray:
            from silo_workers.imports import RayRunner

            runner = RayRunner(catalog.store.uri, connection.endpoint_url, catalog.name)
        return Import(sources, request.first_id, tools, runner, request.progress).run()
