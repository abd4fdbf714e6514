"""Open a user's file as bytes or as text, and name it in whatever goes wrong."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, cast
from zipfile import BadZipFile

from silo.errors import InvalidInputError, NotFoundError, SiloError

Opener = Callable[[str], AbstractContextManager[IO[bytes]]]
"""From a file's name to a seekable binary file."""


_ZIPPED = re.compile(r"\.(gz|gzip)\Z", re.IGNORECASE)


def open_local(name: str) -> IO[bytes]:
    return Path(name).expanduser().open("rb")


def suffix_of(name: str) -> str:
    """The suffix that tells the format, in lower case and without any `.gz`."""
    return PurePosixPath(_ZIPPED.sub("", name).lower()).suffix


def bad_row(file: str, place: str, cause: object) -> InvalidInputError:
    return InvalidInputError(f"{file}, {place}: {cause}")


@contextmanager
def opened(name: str, opener: Opener = open_local) -> Iterator[IO[bytes]]:
    """The file's bytes, unzipped if it ends in `.gz`."""
    try:
        with opener(name) as file:
            if zipped := bool(_ZIPPED.search(name)):
                # pandas' manual gives such a name to Parquet whose pages alone are compressed.
                zipped = file.read(4) != b"PAR1"
                file.seek(0)
            yield cast(IO[bytes], gzip.GzipFile(mode="rb", fileobj=file)) if zipped else file
    except SiloError:
        raise
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {name}.") from None
    except UnicodeDecodeError:
        raise InvalidInputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    # zipfile raises RuntimeError for methods and passwords that it lacks.
    except (OSError, EOFError, RuntimeError, ValueError, BadZipFile, zlib.error) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(". \n")
        raise InvalidInputError(f"Cannot read {name}: {cause}.") from None


def text_lines(file: IO[bytes]) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. Use it inside `opened`."""
    for number, line in enumerate(io.TextIOWrapper(file, "utf-8-sig"), 1):
        # Files that were joined end to end keep their byte-order marks.
        if (line := line.removeprefix("\ufeff").rstrip("\n")).strip():
            yield number, line
