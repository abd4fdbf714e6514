"""Texts as vectors. A text that is too long for the model is encoded in windows, and kept whole."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from silo import limits
from silo.arrays import Array
from silo.errors import InvalidInputError
from silo.text.loading import load
from silo.text.windows import Span, windows

Role = Literal["query", "document"]

_PROMPTS = {"query": ["query"], "document": ["document", "passage", "corpus"]}
_CPU_BATCH, _DEVICE_BATCH = 8, 64
_COUNTED = 1 << 16
"""Characters that are tokenized at a time, to count them."""
_loading = threading.Lock()


class Located(NamedTuple):
    vectors: Array
    spans: list[Span | None]
    """The characters that each vector stands for. None for the model's own markers."""


def checked_text(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise InvalidInputError(f"{what} must be a string, not {limits.shown(text)}.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(f"{what} is not valid Unicode.") from None
    return str.__str__(text)


class Encoder:
    def __init__(self, name: str) -> None:
        self.name = name
        self._model, self.multi_vector = load(name)
        self._lock = threading.RLock()  # A tokenizer keeps each call's settings in itself.
        tokenizer = getattr(self._model, "tokenizer", None)
        if hasattr(tokenizer, "no_truncation"):  # Static embeddings, which have no real limit.
            tokenizer.no_truncation()  # type: ignore[union-attr]
        self.sample = self.encode(["A sample, which shows what the model does."], "document")[0]
        self.dim: int = self.sample.shape[1]

    def _prompt(self, role: Role) -> str:
        prompts, names = self._model.prompts, [*_PROMPTS[role], self._model.default_prompt_name]
        return next(filter(None, map(prompts.get, names)), "")

    def _inputs(self, texts: Sequence[str]) -> list[Any]:
        """A model that takes images would open a bare text that looks like a file or a URL."""
        plain = self._model.modalities == ["text"]
        return [text if plain else {"text": text} for text in texts]

    @contextmanager
    def _using(self) -> Iterator[None]:
        """Measuring a text makes the library warn of a truncation that never happens."""
        log = logging.getLogger("sentence_transformers.base.modules.transformer")

        def wanted(record: logging.LogRecord) -> bool:
            return "truncated" not in record.getMessage()

        with self._lock:
            log.addFilter(wanted)
            try:
                yield
            finally:
                log.removeFilter(wanted)

    def _load(self, role: Role, text: str) -> float:
        """The text's tokens over those that the model would keep, whichever setting limits them."""
        run = partial(self._model.preprocess, self._inputs([text]), self._prompt(role), task=role)
        whole = run(processing_kwargs={"text": {"truncation": False, "verbose": False}})
        return max(1, int(whole["input_ids"].numel())) / max(1, int(run()["input_ids"].numel()))

    def _run(self, texts: list[str], role: Role, **options: Any) -> Any:
        model = self._model
        return (model.encode_query if role == "query" else model.encode_document)(
            self._inputs(texts),
            prompt=self._prompt(role),
            batch_size=_CPU_BATCH if model.device.type == "cpu" else _DEVICE_BATCH,
            show_progress_bar=False,
            convert_to_numpy=False,
            **options,
        )

    def check_length(self, text: str) -> None:
        """Refuse a document that has too many tokens, before hours go into encoding it."""
        most = limits.DOCUMENT_TOKENS
        if not self.multi_vector or len(text.encode(errors="replace")) <= most:
            return
        pieces = (text[at : at + _COUNTED] for at in range(0, len(text), _COUNTED))
        tokenize = partial(self._model.tokenizer, add_special_tokens=False, verbose=False)
        with self._using():
            counts = accumulate(len(tokenize(piece)["input_ids"]) for piece in pieces)
            if any(count > most for count in counts):
                raise InvalidInputError(f"It has over {most:,} tokens. Split it in parts.")

    def _windows(self, text: str, role: Role) -> list[Span]:
        return windows(text, partial(self._load, role))

    def encode(self, texts: Sequence[str], role: Role) -> list[Array]:
        """One (vectors, dim) array a text. A single-vector model gives a vector a window."""
        with self._using():
            cut = [[text[a:b] for a, b in self._windows(text, role)] for text in texts]
            pieces = [piece for pieces in cut for piece in pieces]
            found = map(_unit_rows, self._run(pieces, role) if pieces else ())
        return [np.concatenate(list(islice(found, len(pieces)))) for pieces in cut]

    def locate(self, text: str, role: Role) -> Located:
        """`encode`, with each vector's place: its token's if that is known, else its window's."""
        blocks: list[Array] = []
        spans: list[Span | None] = []
        with self._using():
            for start, end in self._windows(text, role):
                if self.multi_vector:
                    features = self._run([text[start:end]], role, output_value=None)[0]
                    kept = features["attention_mask"].bool()
                    blocks.append(_unit_rows(features["token_embeddings"][kept]))
                    tokens = self._token_spans(text, (start, end), role, features)
                else:
                    blocks.append(_unit_rows(self._run([text[start:end]], role)[0]))
                    tokens = None
                spans += tokens or [(start, end)] * len(blocks[-1])
        return Located(np.concatenate(blocks), spans)

    def _token_spans(
        self, text: str, window: Span, role: Role, features: Any
    ) -> list[Span | None] | None:
        """None where vectors are not the plain tokens': under a chat template, or pooled."""
        prompt, (start, end) = self._prompt(role), window
        found = self._model.tokenizer(prompt + text[start:end], return_offsets_mapping=True)
        ids, kept = features["input_ids"].tolist(), features["attention_mask"].tolist()
        same = ids[: len(found["input_ids"])] == found["input_ids"] and len(ids) == len(kept)
        if not same or "offset_mapping" not in found:
            return None
        shift = start - len(prompt)
        spans = [
            (max(first + shift, start), last + shift) if last > max(first, len(prompt)) else None
            for first, last in found["offset_mapping"]
        ]
        spans += [None] * (len(ids) - len(spans))
        return [span for span, keep in zip(spans, kept, strict=True) if keep]


def _unit_rows(tensor: Any) -> Array:
    rows = np.atleast_2d(tensor.float().cpu().numpy())
    unit: Array = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    return unit


@lru_cache(maxsize=4)
def _cached(name: str, saved: int) -> Encoder:
    return Encoder(name)


def encoder_for(name: str) -> Encoder:
    """A model is loaded once for the process, and again if its folder is saved over."""
    saved = 0
    with suppress(OSError, ValueError):
        saved = max(file.stat().st_mtime_ns for file in Path(name).iterdir())
    with _loading:
        return _cached(name, saved)
