"""Connect to a folder or a bucket, and manage the collections in it."""

import builtins
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from silo import limits
from silo.cache.budgets import Budgets
from silo.client.collection import Collection
from silo.client.connection import Connection
from silo.errors import ConflictError, CorruptDataError, InvalidInputError, SiloError
from silo.format.model import Manifest
from silo.meter import Meter
from silo.search.worker import Worker, Workers
from silo.store import open_store
from silo.text.encoder import encoder_for
from silo.text.loading import stored_name
from silo.threads import cores, spread
from silo.write import lifecycle
from silo.write.segments import default_shard_vectors

if TYPE_CHECKING:
    from silo.bulk.load import ImportReport


def _check_settings(name: str, root: Manifest, **wanted: object) -> None:
    """Raise if a collection differs from the settings that are not None."""
    for setting, value in wanted.items():
        if value is not None and (stored := getattr(root, setting)) != value:
            raise InvalidInputError(
                f"The collection {name!r} exists with {setting}={stored!r}, not {value!r}. "
                "Use it as it is, or choose another name."
            )


class Database:
    """The collections under one folder or S3 prefix. `silo.connect` makes one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.uri = connection.reader.store.uri

    def __repr__(self) -> str:
        return f"Database({self.uri!r})"

    def create(
        self,
        name: str,
        dim: int | None = None,
        *,
        model: str | Path | None = None,
        rescore: bool = True,
        shard_vectors: int | None = None,
        exist_ok: bool = False,
    ) -> Collection:
        """Make a collection. `rescore=False` stores sign bits alone, without the int8 copy.

        `model` is a sentence-transformers model, by hub name or folder, which then encodes the
        collection's texts and questions, and sets `dim`.
        """
        catalog = self._connection.catalog(limits.collection_name(name))
        if model is not None:
            model = stored_name(model)
            found = encoder_for(model).dim
            if dim is not None and limits.whole("dim", dim, 1, limits.DIM) != found:
                raise InvalidInputError(f"{model} gives {found} dimensions. Leave dim out.")
            dim = found
        elif dim is None:
            raise InvalidInputError("dim must be given for vectors, or else model for text.")
        dim, rescore = limits.whole("dim", dim, 1, limits.DIM), limits.flag("rescore", rescore)
        shard_vectors = default_shard_vectors(dim) if shard_vectors is None else shard_vectors
        shard_vectors = limits.whole("shard_vectors", shard_vectors, 1, limits.INT64[-1])
        exist_ok = limits.flag("exist_ok", exist_ok)
        root, made = lifecycle.create(catalog, dim, shard_vectors, rescore, Meter(), model)
        if not made and not exist_ok:
            raise ConflictError(f"The collection {name!r} exists. Open it, or pass exist_ok=True.")
        _check_settings(name, root, model=model, dim=dim, rescore=rescore)
        return Collection(name, self._connection)

    def import_files(
        self,
        name: str,
        paths: Any,
        *,
        model: str | Path | None = None,
        rescore: bool | None = None,
        shard_vectors: int | None = None,
        **options: Any,
    ) -> "ImportReport":
        """`Collection.import_files`, into a collection that is created if it does not exist.

        Its `dim` is the model's, or the first vector's. It is dropped again if the import fails,
        unless a rerun can resume that. One that exists must have whichever settings are given.
        """
        from silo.client import imports

        connection, meter = self._connection, Meter()
        catalog = connection.catalog(limits.collection_name(name))
        model, paths = None if model is None else stored_name(model), imports.reusable(paths)
        request, made = imports.Request(**options), False
        if (found := catalog.read(meter)) is None or found.manifest.dropped:
            dim = imports.first_dimension(connection, paths, request, has_model=model is not None)
            copy = True if rescore is None else rescore
            with suppress(ConflictError):
                self.create(name, dim, model=model, rescore=copy, shard_vectors=shard_vectors)
                made = True
        root = catalog.snapshot(meter).manifest
        _check_settings(name, root, model=model, rescore=rescore, shard_vectors=shard_vectors)
        try:
            report = Collection(name, connection).import_files(paths, **options)
            if made and not report.documents:
                raise imports.nothing()
            return report
        except BaseException:
            if made:
                with suppress(SiloError):
                    lifecycle.drop_unused(catalog, root.uid, meter)
            raise

    def open(self, name: str) -> Collection:
        self._connection.catalog(limits.collection_name(name)).snapshot(Meter())
        return Collection(name, self._connection)

    def list(self) -> builtins.list[str]:
        """The collections' names, in order."""
        self._connection.check_open()
        meter = Meter()

        def exists(name: str) -> bool:
            try:
                found = self._connection.catalog(name).read(meter)
            except (CorruptDataError, InvalidInputError):  # Opening it will say what is wrong.
                return True
            return found is not None and not found.manifest.dropped

        names = sorted(filter(limits.NAME.fullmatch, self._connection.reader.store.folders(meter)))
        return [name for name, there in zip(names, spread(exists, names), strict=True) if there]

    def drop(self, name: str) -> None:
        """Delete a collection and its objects. Other files under its name stay."""
        uid = lifecycle.drop(self._connection.catalog(limits.collection_name(name)), Meter())
        self._connection.discard((uid,))

    @property
    def background_bytes_read(self) -> int:
        """What the workers have read to promote shards, which no search's stats count."""
        return self._connection.workers.background_bytes()

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    uri: str | os.PathLike[str],
    *,
    endpoint_url: str | None = None,
    workers: int = 0,
    ray_address: str | None = None,
    memory: int | str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    disk: int | str | None = None,
    max_staleness: float = 0,
    threads: int | None = None,
) -> Database:
    """Open the database at a folder or at `s3://bucket/prefix`.

    `workers=0` scores in this process; N uses N Ray actors, which end with the connection.
    `ray_address` uses that cluster's shared pool instead. If none is running, `workers=N` starts
    one, which stays. `memory` is each worker's budget for shards, and `disk` that of the disk tier
    in `cache_dir`. `threads` caps the cores that a worker uses. A running pool keeps its own size
    and budgets. `max_staleness` is the seconds for which a manifest may be reused unchecked.
    """
    workers = limits.whole("workers", workers, 0, 10_000)
    threads = None if threads is None else limits.whole("threads", threads, 1, 1024)
    staleness = limits.number("max_staleness", max_staleness)
    if not isinstance(cache_dir, str | os.PathLike | None):
        raise InvalidInputError(f"cache_dir must be a path, not {limits.shown(cache_dir)}.")
    budgets = Budgets(
        None if memory is None else limits.byte_count("memory", memory),
        None if cache_dir is None else os.fspath(cache_dir),
        None if disk is None else limits.byte_count("disk", disk),
    )
    if not isinstance(ray_address, str | None):
        raise InvalidInputError(f"ray_address must be a string, not {limits.shown(ray_address)}.")
    reader = budgets.open(open_store(uri, endpoint_url))
    pool: Workers = Worker(reader, threads or cores())
    if workers or ray_address is not None:
        from silo.search.fanout import FanOut
        from silo.search.messages import Place
        from silo_workers.pool import Settings, join

        try:
            transport = join(ray_address, workers, Settings(budgets, threads))
        except BaseException:
            reader.store.close()
            raise
        pool = FanOut(transport, Place(reader.store.uri, endpoint_url))
    return Database(Connection(reader, pool, threads or cores(), staleness, endpoint_url, budgets))
