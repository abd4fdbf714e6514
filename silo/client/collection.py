"""A collection's public calls."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from silo import limits
from silo.catalog.catalog import Catalog
from silo.catalog.snapshot import Snapshot
from silo.client import lookups, scans
from silo.client.connection import Connection
from silo.client.texts import documents, encoded_queries, encoder_of, question
from silo.errors import InvalidInputError, NotFoundError
from silo.format.batch import prepare
from silo.inputs.attributes import TEXT, check_attributes
from silo.inputs.ids import check_ids
from silo.inputs.vectors import query_list
from silo.meter import Meter
from silo.search.coordinator import Coordinator
from silo.search.options import Options, lasting_filter, lasting_select
from silo.search.results import Document, Match, SearchResult
from silo.text.highlights import Highlight, highlights
from silo.write import upkeep, vacuum, writer
from silo.write.vacuum import Report

if TYPE_CHECKING:
    from silo.bulk.load import ImportReport, Progress

T = TypeVar("T")
Where = Mapping[str, Any] | None
Select = str | list[str] | tuple[str, ...] | None

_GRACE = timedelta(milliseconds=vacuum.GRACE_MS)


class Collection:
    """Documents with token vectors and attributes. Safe to share between threads."""

    def __init__(self, name: str, connection: Connection) -> None:
        self.name = name
        self._connection = connection

    def __repr__(self) -> str:
        return f"Collection({self.name!r})"

    @property
    def model(self) -> str | None:
        """The name of the model that encodes this collection's text, if it has one."""
        return self._read(lambda at, _: at.manifest.model)

    def _read(self, work: Callable[[Snapshot, Meter], T]) -> T:
        connection, meter = self._connection, Meter()
        return connection.catalog(self.name).reading(
            lambda snapshot: work(snapshot, meter), meter, connection.staleness
        )

    def _written(self, catalog: Catalog, snapshot: Snapshot) -> None:
        upkeep.after_write(catalog, snapshot, self._connection.threads, self._connection.discard)

    def upsert(self, ids: Any, vectors: Any, attributes: Any = None) -> None:
        """Add documents, or replace those with the same ids, in one atomic and durable commit.

        `vectors` has one (tokens, dim) or (dim,) array an id; all-zero rows are padding.
        `attributes` is a list of dicts or an Arrow table.
        """
        catalog, threads = self._connection.catalog(self.name), self._connection.threads
        incoming = partial(prepare, ids, vectors, attributes, threads=threads)
        self._written(catalog, writer.upsert(catalog, incoming, threads, Meter()))

    def upsert_texts(self, ids: Any, texts: Any, attributes: Any = None) -> None:
        """`upsert`, with the model's vectors of each text, which is kept as the attribute "text".

        A text that is too long for the model is encoded in windows, all under its one id.
        """
        self.upsert(*documents(self._connection.catalog(self.name), ids, texts, attributes))

    def import_files(
        self,
        paths: Any,
        *,
        id_column: str | None = None,
        vector_column: str | None = None,
        text_column: str | Sequence[str] | None = None,
        skip_column: str | Sequence[str] | None = None,
        first_id: int | None = None,
        string_ids: bool = False,
        endpoint_url: str | None = None,
        progress: "Progress | None" = None,
    ) -> "ImportReport":
        """Load local or s3:// files, folders of them, or a Ray Dataset, in one commit.

        Documents replace those with the same ids. Rows without ids are numbered from `first_id`.
        If the call is cut short, the same call resumes it. `endpoint_url` is the files' S3 server,
        if that is not the database's. `progress` is called with a stage, a count and a total.
        A collection with a model reads JSON Lines, CSV and Parquet as text, unless `vector_column`
        is given. `text_column` names what it encodes, if that is not `title` and `text`.
        `skip_column` names columns to leave out, and `string_ids` reads integer ids as strings.
        """
        from silo.client import imports  # Searches have no use for the file readers.

        connection, catalog = self._connection, self._connection.catalog(self.name)
        request = imports.Request(
            id_column,
            vector_column,
            text_column,
            skip_column,
            first_id,
            string_ids,
            endpoint_url,
            progress,
        )
        snapshot, report = imports.run(connection, catalog, paths, request)
        self._written(catalog, snapshot)
        return report

    def update(self, ids: Any, attributes: Any) -> None:
        """Set these attributes and keep the others, in one commit. Every id must exist."""
        catalog, ids = self._connection.catalog(self.name), check_ids(ids, unique=True)
        rows, schema = check_attributes(() if attributes is None else attributes, ids)
        if ids:
            threads = self._connection.threads
            self._written(catalog, writer.update(catalog, ids, rows, schema, threads, Meter()))

    def delete(self, ids: Any = None, *, where: Where = None) -> int:
        """Delete by ids or by a filter, in one commit. Returns how many documents went."""
        if (ids is None) == (where is None) or (isinstance(where, Mapping) and not where):
            raise InvalidInputError(
                "delete needs either ids or a filter that is not empty. To remove everything, "
                "drop the collection."
            )
        catalog, ids = self._connection.catalog(self.name), None if ids is None else check_ids(ids)
        snapshot, count = writer.delete(catalog, ids, lasting_filter(where), Meter())
        if count:
            self._written(catalog, snapshot)
        return count

    def _search(self, queries: list[Any], options: Options) -> list[SearchResult]:
        connection = self._connection
        catalog = connection.catalog(self.name)
        queries = encoded_queries(catalog, connection.staleness, queries)
        return Coordinator(catalog, connection.workers, connection.staleness).search(
            queries, options
        )

    def search(
        self,
        query: Any,
        k: int = 10,
        *,
        where: Where = None,
        select: Select = None,
        exact: bool = False,
        rescore: int | None = None,
        effort: float = 1.0,
        group_by: str | None = None,
        timeout: float | None = None,
    ) -> SearchResult:
        """The k documents with the highest MaxSim for a (tokens, dim) or (dim,) query, or a text.

        `exact` skips the candidate index. `rescore` is how many candidates the int8 copy
        re-ranks: 0 for none, None to follow the scores. `effort` above 1 trades speed for recall.
        `group_by` gives the best hit of each of k groups. `timeout` is in seconds.
        """
        options = Options(k, where, select, exact, rescore, effort, group_by, timeout)
        return self._search([query], options)[0]

    def search_batch(
        self,
        queries: Any,
        k: int = 10,
        *,
        where: Where = None,
        select: Select = None,
        exact: bool = False,
        rescore: int | None = None,
        effort: float = 1.0,
        group_by: str | None = None,
        timeout: float | None = None,
    ) -> list[SearchResult]:
        """`search` for each query, on one version of the collection."""
        options = Options(k, where, select, exact, rescore, effort, group_by, timeout)
        return self._search(query_list(queries), options)

    async def asearch(self, query: Any, k: int = 10, **options: Any) -> SearchResult:
        """`search`, without blocking the event loop."""
        from silo.client import asynchronous  # asyncio is slow to import.

        timeout = options.pop("timeout", None)
        return await asynchronous.run(
            lambda left: self.search(query, k, timeout=left, **options), timeout
        )

    def rerank(
        self, query: Any, ids: Any, *, select: Select = None, timeout: float | None = None
    ) -> SearchResult:
        """Score just these documents, best first. Unknown ids are left out."""
        options = Options(limits.K, select=select, timeout=timeout, only=check_ids(ids))
        return self._search([query], options)[0]

    def explain(self, query: Any, id: str | int) -> list[Match]:
        """For each query token, the document's best token. The similarities sum to the score."""
        connection = self._connection
        [query] = encoded_queries(connection.catalog(self.name), connection.staleness, [query])
        return self._read(lambda at, meter: lookups.explain(at, query, check_ids([id])[0], meter))

    def highlight(self, query: str, id: str | int) -> list[Highlight]:
        """For each token of a question, the characters of the document's "text" that suit it best.

        Both are encoded again. A single-vector model matches whole windows, not tokens.
        """
        encoder = encoder_of(self._connection.catalog(self.name), self._connection.staleness)
        if not (found := self.get([id])):
            raise NotFoundError(f"There is no document {id!r}.")
        text = found[0].attributes.get(TEXT)
        return highlights(encoder, question(query), text) if isinstance(text, str) else []

    def get(self, ids: Any, *, select: Select = "*") -> list[Document]:
        """Documents in the order asked. Unknown ids are left out."""
        ids = check_ids(ids)
        names = lasting_select(select)
        return self._read(lambda at, meter: lookups.get(at, ids, names, meter))

    def count(self, where: Where = None) -> int:
        where = lasting_filter(where)
        return self._read(lambda at, meter: lookups.count(at, where, meter))

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True

    def scan(
        self, where: Where = None, *, select: Select = "*", vectors: bool = False
    ) -> Iterator[Any]:
        """One version's documents as Arrow record batches, in no promised order."""
        vectors = limits.flag("vectors", vectors)
        catalog = self._connection.catalog(self.name)
        where, select = lasting_filter(where), lasting_select(select)
        batches = self._read(lambda at, meter: scans.scan(at, where, select, vectors, meter))
        return scans.watched(batches, catalog)

    def info(self) -> lookups.Info:
        """Settings, counts, attribute types, and stored bytes by kind."""
        return self._read(lambda at, meter: lookups.info(at, self.name, meter))

    def warm(self) -> None:
        """Hydrate everything that fits, and wait."""
        workers = self._connection.workers
        self._read(lambda at, meter: workers.warm(at.view(meter), at.manifest.rescore, meter))

    def evict(self) -> None:
        """Empty this collection from RAM and from the disk tier."""
        self._connection.discard((self._read(lambda at, _: at.manifest.uid),))
        self._connection.catalog(self.name).forget()

    def compact(self) -> None:
        """Merge small shards, and rewrite those that hold deleted documents."""
        upkeep.compact(self._connection.catalog(self.name), self._connection.threads, Meter())

    def vacuum(self, older_than: timedelta = _GRACE, *, dry_run: bool = False) -> Report:
        """Delete objects that have been out of the manifest for this long."""
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise InvalidInputError(
                f"older_than must be a timedelta of zero or more, not {limits.shown(older_than)}."
            )
        grace, dry_run = older_than // timedelta(milliseconds=1), limits.flag("dry_run", dry_run)
        report = vacuum.vacuum(self._connection.catalog(self.name), grace, dry_run, Meter())
        if not dry_run:
            self._connection.discard(tuple(report.objects))
        return report

    def verify(self) -> Report:
        """Read every object from the store and check it. Damage raises `CorruptDataError`."""
        self._connection.catalog(self.name).forget()
        return self._read(vacuum.verify)

    def drop_int8_copy(self) -> None:
        """Keep sign bits alone from now on. It cannot be undone; a vacuum frees the bytes.

        As with `rescore=False`, a collection too small to settle its codec keeps the copy unused
        until it has grown.
        """
        upkeep.drop_copy(self._connection.catalog(self.name), self._connection.threads, Meter())
