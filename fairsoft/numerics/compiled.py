"""How kernels are compiled, and the two special functions that dominate their time.

The C library's `exp` and `erfc` take one number at a time. These are plain polynomials, so the
compiler turns the loops that call them into vector instructions.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels are serial and release the GIL: numba's own thread pool aborts the process when two
# threads enter it. Sums may be reordered, but infinities keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "cache": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
}


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


_EXP_CUTOFF = -64.0
_EXP_SQUARINGS = 8
_EXP_SERIES = np.array([1 / math.factorial(power) for power in range(11, -1, -1)])


@inlined
def decay(x: float) -> float:
    """exp(x) for x <= 0, to a relative 1e-13, and 0 where that is under 2e-28."""
    small = max(x, _EXP_CUTOFF) * 0.5**_EXP_SQUARINGS
    value = 0.0
    for index in range(len(_EXP_SERIES)):
        value = value * small + _EXP_SERIES[index]
    for _ in range(_EXP_SQUARINGS):
        value *= value
    return value if x > _EXP_CUTOFF else 0.0


# (x + c) erfcx(x) is smooth and nearly flat in (x - c) / (x + c), which maps x >= 0 to [-1, 1).
_ERFCX_PIVOT = 3.75


def _flattened_erfcx(mapped: Any) -> Any:
    x = _ERFCX_PIVOT * (1 + mapped) / (1 - mapped)
    return (x + _ERFCX_PIVOT) * special.erfcx(x)


_ERFCX_SERIES = np.flip(Chebyshev.interpolate(_flattened_erfcx, 18).convert(kind=Polynomial).coef)
_ERFCX_SERIES = _ERFCX_SERIES.copy()


@inlined
def erfcx(x: float) -> float:
    """exp(x²) erfc(x) for x >= 0, to a relative 1e-12."""
    inverse = 1 / (x + _ERFCX_PIVOT)
    mapped = (x - _ERFCX_PIVOT) * inverse
    value = 0.0
    for index in range(len(_ERFCX_SERIES)):
        value = value * mapped + _ERFCX_SERIES[index]
    return value * inverse
