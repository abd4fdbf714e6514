"""Compile kernels on first use, and cache them on disk where a folder can be written."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash

F = TypeVar("F", bound=Callable[..., Any])

# Numba notices a change only in a kernel's own file, and names cache files after the function.
_SOURCES = xxhash.xxh32_hexdigest(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """A function that Python calls. Serial: Numba's own threads do not survive forks or Ray."""
    function.__qualname__ += f"_{_SOURCES}"
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder is writable.
        return cast(F, numba.njit(**_OPTIONS)(function))


def inline(function: F, allocates: bool = False) -> F:
    """A function that only kernels call. It may pass vectors."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": allocates}
    return cast(F, numba.njit(**options, **_OPTIONS)(function))
