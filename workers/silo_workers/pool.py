"""Pools of actors: a connection's own, or the named one that a cluster's clients share.

Ray is imported only after `acquire`, which keeps that import from changing the environment.
"""

import atexit
import logging
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

import msgspec

from silo.cache.budgets import Budgets
from silo.errors import InvalidInputError, UnavailableError
from silo.search.fanout import Roster
from silo.search.host import Status
from silo_workers.actor import ALLOCATOR, CONCURRENCY, SiloWorker
from silo_workers.local import acquire
from silo_workers.nodes import nodes

log = logging.getLogger(__name__)

NAMESPACE = "silo"
REFRESH_SECONDS = 2.0
_ROSTER_KEY = b"roster"
_START_SECONDS, _STATUS_SECONDS = 180.0, 5.0


@dataclass(frozen=True)
class Settings:
    """Each worker's. The defaults share a machine out among its workers."""

    budgets: Budgets = field(default_factory=Budgets)
    threads: int | None = None


class _Record(msgspec.Struct, frozen=True):
    """The shared pool, as the cluster's key-value store holds it."""

    names: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    replicas: int = 1
    settings: Settings = Settings()
    release: str = version("silo-search")


def _read() -> _Record:
    from ray.experimental.internal_kv import _internal_kv_get

    data = _internal_kv_get(_ROSTER_KEY, namespace=NAMESPACE)
    return msgspec.json.decode(data, type=_Record) if data else _Record()


def _write(record: _Record, overwrite: bool) -> bool:
    """Whether it was written."""
    from ray.experimental.internal_kv import _internal_kv_put

    data = msgspec.json.encode(record)
    return not _internal_kv_put(_ROSTER_KEY, data, overwrite, namespace=NAMESPACE) or overwrite


def _actors(names: Iterable[str]) -> dict[str, Any]:
    """Those that exist. One that was killed for good is simply a worker that is down."""
    import ray

    found = {}
    for name in names:
        with suppress(ValueError):
            found[name] = ray.get_actor(name, NAMESPACE)
    return found


def _kill(names: Iterable[str]) -> list[Any]:
    """Returns the actors, which may go on answering for a moment."""
    import ray

    actors = list(_actors(names).values())
    for actor in actors:
        ray.kill(actor)
    return actors


def _await_ends(actors: list[Any]) -> None:
    import ray

    give_up = time.monotonic() + _STATUS_SECONDS
    for actor in actors:
        with suppress(ray.exceptions.RayError):
            while (left := give_up - time.monotonic()) > 0:
                ray.get(actor.status.remote(), timeout=left)


def _check_release(record: _Record) -> None:
    if record.release != (own := _Record().release):
        raise InvalidInputError(
            f"The pool runs Silo {record.release}, and this is {own}. Install the same release "
            "everywhere, and then stop and start the pool."
        )


def _grow(record: _Record, count: int, shared: bool) -> tuple[_Record, dict[str, Any]]:
    """Add actors up to `count`, each on the node with the most cores for each, and wait."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    alive, working = nodes()
    cpus = {id_: node["Resources"]["CPU"] for id_, node in working.items()}
    homes = list(record.nodes)
    on_node = Counter(homes)
    while len(homes) < (count or len(cpus)):
        homes.append(min(cpus, key=lambda id_: (on_node[id_] > 0, (on_node[id_] + 1) / cpus[id_])))
        on_node[homes[-1]] += 1
    on_machine = Counter(alive[id_]["NodeManagerHostname"] for id_ in homes if id_ in alive)
    spared = ",".join(alive.keys() - cpus.keys())  # Such as a head that only manages.
    actors: dict[str, Any] = {}
    remote: Any = ray.remote(SiloWorker)
    try:
        for slot, node in list(enumerate(homes))[len(record.names) :]:
            name, settings = f"worker-{slot}-{secrets.token_hex(3)}", record.settings
            sharers = on_machine[alive[node]["NodeManagerHostname"]]
            actors[name] = remote.options(
                name=name,
                namespace=NAMESPACE,
                lifetime="detached" if shared else None,
                # With no CPU reserved, a lost node's workers can restart on any other. Ray
                # ignores the strategy for an actor that reserves nothing at all.
                num_cpus=0,
                memory=1,
                label_selector={"ray.io/node-id": f"!in({spared})"} if spared else None,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),
                max_restarts=-1,
                max_concurrency=CONCURRENCY,
                enable_task_events=False,
                runtime_env={"env_vars": ALLOCATOR},
            ).remote(
                name,
                replace(settings.budgets, sharers=sharers),
                settings.threads or max(1, int(cpus[node] // on_node[node])),
            )
        ray.get([actor.status.remote() for actor in actors.values()], timeout=_START_SECONDS)
    except BaseException as error:
        _kill(actors)
        if isinstance(error, ray.exceptions.RayError):
            raise UnavailableError(
                f"The workers did not start ({type(error).__name__}). Check that every node has "
                "this release of Silo installed, and see Ray's logs."
            ) from None
        raise
    names = (*record.names, *actors)
    return msgspec.structs.replace(record, names=names, nodes=tuple(homes)), actors


class RayTransport:
    """A `fanout.Transport` on actors."""

    def __init__(self, record: _Record, actors: dict[str, Any], end: Callable[[], object]) -> None:
        self._roster, self._actors = Roster(record.names, record.replicas), actors
        self._end = end
        self._closed = threading.Event()
        self._using = threading.Lock()

    def follow(self) -> None:
        """Keep up with the shared pool as it is resized, stopped and started."""
        import ray

        while not self._closed.wait(REFRESH_SECONDS):
            with self._using:
                # Once disconnected, most of Ray's calls would start a new Ray.
                if self._closed.is_set() or not ray.is_initialized():
                    return
                try:
                    record = _read()
                    actors = {n: self._actors[n] for n in record.names if n in self._actors}
                    actors |= _actors(set(record.names) - actors.keys())
                except Exception as error:
                    log.debug("Cannot refresh the pool: %s", type(error).__name__)
                    continue
                self._actors, self._roster = actors, Roster(record.names, record.replicas)

    def roster(self) -> Roster:
        return self._roster

    def call(self, name: str, message: bytes) -> Future[bytes]:
        import ray

        if self._closed.is_set() or not ray.is_initialized():
            raise ConnectionError
        future: Future[bytes] = self._actors[name].handle.remote(message).future()
        return future

    def close(self) -> None:
        self._closed.set()
        atexit.unregister(self.close)
        with self._using:
            self._end()


def join(address: str | None, workers: int, settings: Settings) -> RayTransport:
    """The shared pool at `address`, started with `workers` if need be, or else a private one."""
    with ExitStack() as stack:
        stack.callback(acquire(address))
        import ray

        if address is None:
            record, actors = _grow(_Record(settings=settings), workers, shared=False)
            stack.callback(lambda: _kill(record.names) if ray.is_initialized() else None)
            return RayTransport(record, actors, stack.pop_all().close)
        record = _read()
        if not record.names and not workers:
            raise UnavailableError(
                f"The Ray at {address} has no Silo pool. Run `silo workers start`, or pass "
                "workers=N to start one."
            )
        if not record.names:
            record = _start_new(_Record(settings=settings), workers)
        elif workers not in (0, len(record.names)) or settings not in (Settings(), record.settings):
            log.warning(
                "The running pool keeps its %d workers and their budgets", len(record.names)
            )
        _check_release(record)
        transport = RayTransport(record, _actors(record.names), stack.pop_all().close)
    atexit.register(transport.close)  # Its thread must not be inside Ray while that shuts down.
    threading.Thread(target=transport.follow, name="silo-roster", daemon=True).start()
    return transport


def _start_new(record: _Record, workers: int) -> _Record:
    record, _ = _grow(record, workers, shared=True)
    if _write(record, overwrite=False):
        log.info("Started a shared pool of %d workers", len(record.names))
        return record
    _kill(record.names)  # Another client was first.
    return _read()


@contextmanager
def _on(address: str) -> Iterator[None]:
    release = acquire(address)
    try:
        yield
    finally:
        release()


def start(
    address: str, workers: int = 0, replicas: int | None = None, settings: Settings | None = None
) -> Roster:
    """Start the shared pool, with one worker a node by default, or resize the one that runs."""
    with _on(address):
        _check_release(old := _read())
        if old.names and settings not in (None, old.settings):
            raise InvalidInputError(
                "The pool is running with other budgets. Stop it first, or leave them out."
            )
        replicas, count = replicas or old.replicas, workers or len(old.names)
        if count and replicas > count:
            raise InvalidInputError(f"{replicas} replicas need as many workers, not {count}.")
        kept = _Record(old.names[:count], old.nodes[:count], replicas, settings or old.settings)
        if not old.names:
            record = _start_new(kept, count)
        else:
            record, _ = _grow(kept, count, shared=True)
            _write(record, overwrite=True)
            if spare := old.names[count:]:
                time.sleep(REFRESH_SECONDS * 1.5)  # Clients move off them first.
                _kill(spare)
        return Roster(record.names, record.replicas)


def status(address: str) -> tuple[Roster, list[Status | None]]:
    """The shared pool, and each worker's state: None for one that does not answer."""
    with _on(address):
        import ray

        _check_release(record := _read())
        asked = {name: actor.status.remote() for name, actor in _actors(record.names).items()}
        if asked:
            ray.wait(list(asked.values()), num_returns=len(asked), timeout=_STATUS_SECONDS)
        found: dict[str, Status] = {}
        for name, reference in asked.items():
            with suppress(ray.exceptions.RayError):
                found[name] = ray.get(reference, timeout=0)
        return Roster(record.names, record.replicas), list(map(found.get, record.names))


def stop(address: str) -> int:
    """End the shared pool, and return how many workers it had. Ray itself goes on."""
    with _on(address):
        from ray.experimental.internal_kv import _internal_kv_del

        names = _read().names
        _internal_kv_del(_ROSTER_KEY, namespace=NAMESPACE)
        _await_ends(_kill(names))
        return len(names)
