"""Array types, and the one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

Array = TypeVar("Array", bound=NDArray[Any])
Function = TypeVar("Function", bound=Callable[..., Any])

# numba's cache notices edits to a kernel's own file only, so a kernel calls no kernel of another file
# (stream/clock/kernels.py shows the way round that).
# It also compiles once per array layout: pass C-contiguous, writable arrays.
_OPTIONS = {"nogil": True, "error_model": "numpy"}
_STEP = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# In a kernel: a constant that its callee is not compiled anew for, and an index with no check for wrapping round.
variable = cast(Callable[[int], int], np.int64)
unsigned = cast(Callable[[int], int], np.uint64)


def for_kernels(array: Array) -> Array:
    """The array if it is C-contiguous and writable, or else a copy that is."""
    return array if array.flags.carray else array.copy(order="C")


def _compiled(function: Function, **options: Any) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS, **options)(function))
    except RuntimeError:  # No folder for the cache can be written, so every start compiles.
        return cast(Function, numba.njit(**_OPTIONS, **options)(function))


def kernel(function: Function) -> Function:
    """Compile with IEEE arithmetic."""
    return _compiled(function)


def summing_kernel(function: Function) -> Function:
    """Compile with sums free to be reordered, so that they vectorise. NaN and infinity keep their meaning."""
    return _compiled(function, fastmath={"reassoc", "contract"})


def inlined(function: Function) -> Function:
    """Compile into each calling kernel, where constant arguments unroll its loops."""
    return _compiled(function, inline="always")


def step(function: Function) -> Function:
    """Compile a step that only kernels call. It gets no entry from Python, which halves the time to compile it."""
    return cast(Function, numba.njit(**_OPTIONS, **_STEP)(function))


def byte_step(function: Function) -> Function:
    """A step with no reference counting, which would cost more than reading a number does. It cannot allocate.

    `_nrt` is private to numba, which is why pyproject.toml has an upper bound for it.
    """
    return cast(Function, numba.njit(**_OPTIONS, **_STEP, _nrt=False)(function))
