"""What the adapters share."""

from collections.abc import Iterator
from contextlib import contextmanager

from silo import limits
from silo.client.collection import Collection, Where
from silo.errors import InvalidInputError


@contextmanager
def needing(package: str) -> Iterator[None]:
    """Say what to install, if an import in the block fails for want of `package` itself."""
    module = package.replace("-", "_")
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module:
            raise
        raise ModuleNotFoundError(
            f"This adapter needs {package}. Run `pip install {package}`.", name=module
        ) from None


def check_collection(given: object) -> Collection:
    if not isinstance(given, Collection):
        raise InvalidInputError(
            f"collection must be a Silo collection, not {limits.shown(given)}. Get one from "
            "silo.connect(uri).open(name), or from .create(name, dim)."
        )
    return given


def all_of(*filters: Where) -> Where:
    """One filter that needs them all, so that a call cannot widen an adapter's own."""
    given = [each for each in filters if each is not None and each != {}]
    return {"$and": given} if len(given) > 1 else next(iter(given), None)
