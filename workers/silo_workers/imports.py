"""Run an import's tasks on Ray. Each uses its own node's credentials."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from silo.bulk.buckets import Buckets
from silo.bulk.tasks import Task, Tools
from silo.cache.budgets import Budgets
from silo.catalog.catalog import Catalog
from silo.errors import InvalidInputError, SiloError, UnavailableError
from silo.meter import Meter
from silo.search.host import unquoted
from silo.store import open_store
from silo.write.upload import StartOverError
from silo_workers.nodes import nodes

T = TypeVar("T")


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in nodes()[1].values()]


def _perform(runner: "RayRunner", task: Task[T]) -> T | Exception:
    """Silo's errors come back as values, which Ray leaves as they are."""
    try:
        with closing(open_store(runner.uri, runner.endpoint_url)) as store:
            catalog = Catalog(runner.collection, Budgets(memory=0, disk=0).open(store))
            if not store.remote and catalog.read(Meter()) is None:
                raise InvalidInputError(
                    f"A Ray node cannot see the folder {runner.uri}. Use S3, or a folder that "
                    "every node has at that path."
                )
            with closing(Buckets()) as buckets:
                return task(Tools(catalog, buckets, 1))
    except (SiloError, StartOverError) as error:
        return error
    except Exception as error:
        return unquoted(error)


@dataclass(frozen=True)
class RayRunner:
    """A `bulk.tasks.Runner`. Ray runs a task again if its worker or its node dies."""

    uri: str
    endpoint_url: str | None
    collection: str

    def lanes(self, memory: int) -> int:
        fit = (min(node["CPU"], node.get("memory", 0) // memory) for node in _nodes())
        return max(1, int(sum(fit)))

    def run(self, tasks: Sequence[Task[T]], memory: int, done: Callable[[int], None]) -> list[T]:
        import ray

        # A task that asked for all of a node would wait for ever, since its workers hold a little.
        largest = max(node.get("memory", 0) for node in _nodes())
        memory = max(1, int(min(memory, 0.9 * largest)))
        remote: Any = ray.remote(num_cpus=1, memory=memory)(_perform)
        results: dict[int, T] = {}
        running: dict[Any, int] = {}
        most = 2 * self.lanes(memory)
        try:
            while len(results) < len(tasks):
                while len(running) < most and (at := len(results) + len(running)) < len(tasks):
                    running[remote.remote(self, tasks[at])] = at
                [ready], _ = ray.wait(list(running))
                at = running.pop(ready)
                if isinstance(result := ray.get(ready), Exception):
                    raise result
                results[at] = result
                done(at)
        except ray.exceptions.RayError as error:
            raise UnavailableError(
                f"A task of the import failed on Ray ({type(error).__name__}). Nothing was "
                "committed. See Ray's logs, and run the import again to resume it."
            ) from error
        finally:
            for reference in running if ray.is_initialized() else ():
                ray.cancel(reference)
        return [results[at] for at in range(len(tasks))]

    def close(self) -> None:
        """Tasks keep nothing between the passes, since they may run on any node."""
