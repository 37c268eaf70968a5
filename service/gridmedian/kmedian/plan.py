"""What all the models of one stream have in common."""

import math
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Floats
from gridmedian.errors import SettingsError
from gridmedian.grid.cells import MAX_HALVINGS
from gridmedian.grid.space import FeatureSpace
from gridmedian.kmedian.fading import Fading
from gridmedian.kmedian.frame import Scaling
from gridmedian.kmedian.identity import no_clusters
from gridmedian.kmedian.samples import SAMPLE, sound_range
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.kmedian.solver import Solver
from gridmedian.kmedian.windows import FANOUT, Windows
from gridmedian.zones import instant_of

_INBOX_BUDGETS = 8
_LEAST_SAMPLED_FEATURES = 4
_FADES_IN_VIEW = 6
_MAX_INBOX = 65_536
# Fewer cells or sampled rows than these would no longer place the centers, or show a feature's range.
_LEAST_CELLS, _LEAST_CELLS_PER_CENTER = 16, 4
_LEAST_SAMPLE = 64


class Detail(NamedTuple):
    """How much of its tuples a model keeps. The lists have an entry for each level of blocks."""

    inbox_rows: int
    block_budgets: list[int]
    sample_sizes: list[int]
    most_unpooled: int


class Plan:
    def __init__(
        self,
        parameters: KMedianParameters,
        features: tuple[str, ...],
        space: FeatureSpace,
        solver: Solver | None = None,
        day_zone: str | None = None,
    ) -> None:
        if solver is not None and not (solver.alpha >= 1 and solver.beta >= 1):
            raise SettingsError("a solver's alpha and beta must both be at least 1")
        self.parameters, self.features, self.solver = (parameters, features, solver)
        self.space, self.day_zone = space, day_zone
        self.radius, self.d = space.radius, space.d
        self.scaling = Scaling(space.axis_names, "none" if space.radius else parameters.scale, space.bounds)
        self.stray_rules = self.scaling.stray_rules(parameters.strays, self.radius)
        self.keeps_draws = bool(parameters.certify) and self.d >= _LEAST_SAMPLED_FEATURES
        self.timed = parameters.window.timed
        self.windows = Windows(parameters.window.length, parameters.stride.length, has_levels=not parameters.season)
        season = parameters.season.length if parameters.season else 0
        self.fading = Fading(self.windows, parameters.fade.length, season) if parameters.fade else None
        in_view = (
            min(_FADES_IN_VIEW * parameters.fade.length, self.windows.length)
            if parameters.fade
            else self.windows.length
        )
        self.turnover = -(-in_view // self.windows.step)
        """How many steps it takes to replace what a window holds."""
        self.budget = parameters.cell_budget(len(features))
        self.finest = MAX_HALVINGS * self.d
        self.pane_ceiling = self._pane_ceiling()
        halved = (self.budget >> times for times in range(1, self.budget.bit_length()))
        least = max(_LEAST_CELLS_PER_CENTER * parameters.most_centers, _LEAST_CELLS)
        self.details = [self._detail(budget) for budget in (self.budget, *halved) if budget >= min(least, self.budget)]
        """From the usual one to the coarsest that a lack of memory can force."""
        self.no_cells, self.no_rows = np.empty((0, 2 + 2 * self.d)), np.empty((0, self.d + 2))
        self.no_centers, self.no_clusters = np.empty((0, self.d)), no_clusters(self.d)

    def _detail(self, budget: int) -> Detail:
        panes, levels = self.windows.panes, range(self.windows.levels)
        sample = max(SAMPLE * budget // self.budget, _LEAST_SAMPLE)
        return Detail(
            inbox_rows=min(_INBOX_BUDGETS * budget, _MAX_INBOX),
            # Low levels serve only a window's edges, so they share one allowance however many blocks they have.
            block_budgets=[min(budget, max(64, 2 * budget * FANOUT ** (level + 1) // panes)) for level in levels],
            sample_sizes=[min(max(round(2 * sample * (FANOUT**level / panes)), 4), sample) for level in levels],
            # Pooling fewer tuples than the budget saves nothing, unless a ceiling makes cells coarser than it must.
            most_unpooled=budget if self.pane_ceiling == self.finest else 1024,
        )

    def _pane_ceiling(self) -> int:
        """Panes need be no finer than any window will be, where that is known in advance."""
        omega = self.parameters.omega or self.parameters.max_omega
        if omega and self.scaling.normalised and omega.bit_count() == 1:
            return int(math.log2(omega)) * self.d
        return self.finest

    def sound_range(self, rows: Floats) -> tuple[Floats, Floats]:
        return sound_range(rows, self.stray_rules, self.no_cells, rows, len(rows))

    def window_span(self, window: int) -> tuple[int, int]:
        """As results state it. Windows of whole days count on their zone's clocks."""
        return instant_of(self.windows.start(window), self.day_zone), instant_of(
            self.windows.end(window), self.day_zone
        )
