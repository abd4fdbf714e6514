"""Load a sentence-transformers model by name, without running its code or unpickling anything."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from silo import limits
from silo.errors import InvalidInputError, NotFoundError, SiloError, UnavailableError

_PICKLED = (
    "it has no safetensors weights, and Silo loads no pickle. If you trust it, load it with "
    "sentence-transformers, `save` it to a folder, and name that"
)
_CODE = "it needs code of its own, which Silo never runs. Encode with it yourself, and load vectors"


def stored_name(model: Any) -> str:
    """The name that finds the model again: a folder's absolute path, or a name on the hub."""
    name = str(model) if isinstance(model, Path) else model
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InvalidInputError(f"model must be a name or a folder, not {limits.shown(model)}.")
    with suppress(OSError, RuntimeError):
        if (folder := Path(name).expanduser()).is_dir():
            return str(folder.resolve())
    return name


@contextmanager
def _no_pickles() -> Iterator[None]:
    """Modules beside the transformer fall back on `torch.load`, and have no option against it."""
    import torch

    original, loader = torch.load, threading.get_ident()

    def guarded(*arguments: Any, **options: Any) -> Any:
        if threading.get_ident() == loader:
            raise OSError("no safetensors")
        return original(*arguments, **options)

    torch.load = guarded
    try:
        yield
    finally:
        torch.load = original


@contextmanager
def _no_bar() -> Iterator[None]:
    """Reading the weights takes a moment, and needs none. Downloads keep theirs."""
    from transformers.utils.logging import set_tqdm_hook

    before = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(before)


def _settings(name: str, file: str) -> dict[str, Any]:
    from sentence_transformers.util import load_file_path

    path = load_file_path(name, file)
    return dict(json.loads(Path(path).read_bytes())) if path else {}


def _is_multi_vector(name: str) -> bool:
    """Either class would load the other's models, and make up the layers that it misses."""
    if "/" not in name:  # Short for one of the library's own, which are all single-vector.
        return False
    saved = _settings(name, "config_sentence_transformers.json")
    kind = saved.get("model_type")
    designs = "".join(_settings(name, "config.json").get("architectures") or ())
    if kind in ("MultiVectorEncoder", "ColBERT") or "query_prefix" in saved:
        return True
    if kind not in (None, "SentenceTransformer") or (not saved and "Classification" in designs):
        raise ValueError(f"it is a {kind or 'classifier'}, which makes no dense embeddings")
    return kind is None and designs.endswith(("HF_ColBERT", "ForRetrieval"))


def _failure(name: str, error: Exception) -> SiloError:
    cause = " ".join(str(error).split()).rstrip(".")[:400]
    chain, link = set(), error.__cause__ or error.__context__
    while link and type(link).__name__ not in chain:
        chain.add(type(link).__name__)
        link = link.__cause__ or link.__context__
    chain.add(type(error).__name__)
    if "trust_remote_code" in str(error):
        return InvalidInputError(f"Cannot load the model {name}: {_CODE}.")
    if chain & {"RepositoryNotFoundError", "HFValidationError"} or cause.startswith("Path "):
        return NotFoundError(
            f"There is no model {name}. Give a folder, or a full name on the Hugging Face hub "
            "such as colbert-ir/colbertv2.0."
        )
    if chain & {"LocalEntryNotFoundError", "HfHubHTTPError"}:
        return UnavailableError(f"Cannot download the model {name}. Check its name. {cause}.")
    pickled = isinstance(error, OSError) and "safetensors" in str(error)
    return InvalidInputError(f"Cannot load the model {name}: {_PICKLED if pickled else cause}.")


def load(name: str) -> tuple[Any, bool]:
    """The model, and whether it gives a vector for each token. Load one at a time."""
    try:
        from sentence_transformers import MultiVectorEncoder, SentenceTransformer
    except ImportError as error:
        raise InvalidInputError(
            f"Text needs Silo's extra `text` ({error}). Install it with "
            '`pip install "/path/to/clone[text]"`, giving the folder that Silo was cloned to.'
        ) from None
    # A model's own settings could ask for kernels from the hub, which are code too.
    options = {"use_safetensors": True, "use_kernels": False, "attn_implementation": None}
    try:
        multi = _is_multi_vector(name)
        with _no_pickles(), _no_bar():
            kind = MultiVectorEncoder if multi else SentenceTransformer
            return kind(name, trust_remote_code=False, model_kwargs=options), multi
    except Exception as error:  # Three libraries raise what they like at a model's files.
        raise _failure(name, error) from None
