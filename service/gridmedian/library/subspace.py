"""Subspace clusters over a stream, as a Python class."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gridmedian.errors import SettingsError
from gridmedian.ingest.frames import Call
from gridmedian.job import Job
from gridmedian.library.base import StreamModel, split_settings
from gridmedian.subspace.engine import SubspaceEngine
from gridmedian.subspace.result import SubspaceResult
from gridmedian.subspace.settings import SubspaceParameters


class SubspaceMonitor(StreamModel):
    """Clusters that hide in a few of many features, and those about to form. See docs/subspace.md.

    Keywords are the settings of docs/settings.md, and `features` names the columns.

    >>> points = np.random.default_rng(0).uniform(0, 100, (10_000, 3))
    >>> points[::10, [0, 2]] = 41, 7
    >>> [result] = SubspaceMonitor(features="a,b,c", bounds="a=0:100,c=0:100").update(points)
    >>> result.clusters[0].ranges
    {'a': (40.0, 42.0), 'c': (6.0, 8.0)}
    """

    def __init__(self, step: int = 10_000, **settings: Any) -> None:
        if not isinstance(step, int | np.integer) or step < 1:
            raise SettingsError("step: must be a whole number of rows, at least 1")
        stream, parameters = split_settings(settings, SubspaceParameters)
        super().__init__(Job(stream, subspace=parameters, subspace_step=int(step)))

    def update(self, points: ArrayLike, *, key: ArrayLike | None = None) -> list[SubspaceResult]:
        """Add (n, d) rows, or a data frame, with NaN for a missing value. Returns a result for each step."""
        return self._note(self._run(Call(points, key=key))).results[SubspaceEngine.name]

    def flush(self) -> list[SubspaceResult]:
        """A result, marked not final, for each key with rows since its last one. Changes nothing."""
        return next(self._pipeline.preview()).results[SubspaceEngine.name] if self._pipeline else []
