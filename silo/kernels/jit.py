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
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F, nogil: bool = True) -> F:
    """A function that Python calls. Serial: Numba's own threads do not survive forks or Ray."""
    function.__qualname__ += f"_{_SOURCES}"
    try:
        return cast(F, numba.njit(cache=True, nogil=nogil, **_OPTIONS)(function))
    except RuntimeError:  # No folder is writable.
        return cast(F, numba.njit(nogil=nogil, **_OPTIONS)(function))


def brief(function: F) -> F:
    """A kernel that keeps Python's lock, since waiting to get it back would outlast the work."""
    return kernel(function, nogil=False)


def inline(function: F, allocates: bool = False) -> F:
    """A function that only kernels call. It may pass vectors."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": allocates}
    return cast(F, numba.njit(**options, **_OPTIONS)(function))
