"""The logarithms that a feature can be clustered by."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Logarithm(NamedTuple):
    apply: Callable[[Any], Any]
    undo: Callable[[Any], Any]
    least: float
    """The least value that it takes."""


LOGARITHMS = {"log": Logarithm(np.log, np.exp, 1e-100), "log1p": Logarithm(np.log1p, np.expm1, -1 + 1e-15)}
