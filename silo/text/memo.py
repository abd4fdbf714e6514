"""Vectors kept on local disk until their import commits, so that no text is encoded twice."""

import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from silo.arrays import Array
from silo.bulk.journal import digest
from silo.errors import UnavailableError
from silo.text.encoder import Encoder

_ABANDONED_SECONDS = 7 * 24 * 3600


class Memo:
    """Batches are found by their texts, so those that a corrected file still has are reused."""

    def __init__(self, encoder: Encoder, cache: Path, job: object) -> None:
        self.encoder, self._home = encoder, cache / "encoded"
        # Other weights under the same name give another sample.
        self.model = f"{digest(encoder.name, encoder.sample.round(3).tobytes()):032x}"
        self._folder = self._home / f"{digest(self.model, job):032x}"

    def vectors(self, texts: list[str]) -> list[Array]:
        path = self._folder / f"{digest(texts):032x}.npz"
        with (
            suppress(OSError, EOFError, KeyError, ValueError, BadZipFile),
            path.open("rb") as file,
            np.load(file, allow_pickle=False) as kept,
        ):
            return np.split(kept["vectors"], kept["cuts"])
        found: list[Array] = [
            rows.astype(np.float16) for rows in self.encoder.encode(texts, "document")
        ]
        cuts = np.cumsum([len(rows) for rows in found])[:-1]
        draft = self._folder / f"{secrets.token_hex(8)}.draft.npz"
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            np.savez(draft, vectors=np.concatenate(found), cuts=cuts)
            draft.replace(path)
        except OSError as error:
            raise UnavailableError(
                f"Cannot keep encoded text in {self._home}: {error.strerror}. Make room there, or "
                "name another folder with --cache-dir (cache_dir in Python)."
            ) from None
        return found

    def clear(self) -> None:
        """Delete this import's vectors, and those of imports that nobody came back to."""
        shutil.rmtree(self._folder, ignore_errors=True)
        with suppress(OSError):
            for other in self._home.glob("[0-9a-f]" * 32):
                if time.time() - other.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(other, ignore_errors=True)
