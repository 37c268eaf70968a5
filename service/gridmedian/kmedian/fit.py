"""Choosing a window's grid, and solving on it."""

import math
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.kmedian.cells import NO_FINER, extent, pool
from gridmedian.kmedian.frame import Frame
from gridmedian.kmedian.members import costs
from gridmedian.kmedian.panes import Contents, log_volume
from gridmedian.kmedian.plan import Plan
from gridmedian.kmedian.points import Points, standardise
from gridmedian.kmedian.samples import usual_range
from gridmedian.kmedian.search import assign
from gridmedian.kmedian.solver import Solution, solve_by_local_search, solve_by_plugin

_FIRST_HALVINGS = 6
_MAX_REPORTED_HALVINGS = 62


class Fit(NamedTuple):
    frame: Frame
    origin: Floats
    """Of the scaled space: a point is (x − origin) / frame.scale."""
    cells: Floats
    points: Points
    start: Floats
    """The last window's centers, scaled."""
    solution: Solution
    nearest: Ints
    distances: Floats
    cost: float
    upper: float
    omega: int
    capped: bool
    wanted: int
    """The halvings that Equation 18 asks for at this cost, where the next window starts."""


class _Grid(NamedTuple):
    cells: Floats
    omega: int
    halvings: int
    """That every feature has had."""
    capped: bool


def fit(plan: Plan, contents: Contents, frame: Frame | None, last: Floats, wanted: int | None, seed: int) -> Fit:
    """Solve from the `last` centers, refining the grid until Equation 18 holds for this window's own cost."""
    parameters = plan.parameters
    halvings = _FIRST_HALVINGS if wanted is None else wanted
    usual = usual_range(contents.sample)
    # Before the first window, a frame rests on the first pane alone.
    frame = plan.scaling.revise(None if wanted is None else frame, *usual, plan.windows.step / plan.windows.length)
    grids = _Grids(plan, contents, frame, usual)
    grid = grids.fixed(parameters.omega) if parameters.omega else grids.adaptive(halvings)
    origin = np.zeros(3) if plan.radius else frame.origin
    start = (last - origin) * (1 / frame.scale)
    while True:
        points = Points(*standardise(grid.cells, origin, frame.scale))
        if plan.solver is None:
            solution = solve_by_local_search(points, start, parameters, plan.radius, contents.tuples, seed)
        else:
            solution = solve_by_plugin(plan.solver, points, start, parameters.k, plan.radius)
        solution = Solution(plan.space.onto_circles(solution.centers, origin, frame.scale), solution.lower)
        nearest, squared = assign(points.means, solution.centers)
        cost, upper, distances = costs(points.shares, points.variances, squared)
        wanted = grid.halvings if upper == 0 else _equation_18(plan, frame, cost or upper)
        settled = not parameters.grid or bool(parameters.omega) or wanted <= grid.halvings
        if settled or (grid.capped and wanted <= halvings):
            capped = grid.capped and (not settled or bool(parameters.omega) or not parameters.grid)
            figures = cost, upper, grid.omega, capped, wanted
            return Fit(frame, origin, grid.cells, points, start, solution, nearest, distances, *figures)
        halvings, grid = wanted, grids.adaptive(wanted)


def _equation_18(plan: Plan, frame: Frame, cost: float) -> int:
    """log₂ of ω = √d / (η · cost), rounded up, with the cost in lattice units."""
    unit = float(frame.unit[0] / frame.scale[0])
    return max(math.ceil(math.log2(math.sqrt(plan.d) * unit / plan.parameters.fineness) - math.log2(cost)), 0)


class _Grids:
    """The grids that one window can be pooled on."""

    def __init__(self, plan: Plan, contents: Contents, frame: Frame, usual: tuple[Floats, Floats]) -> None:
        self._plan, self._contents = plan, contents
        self._lattice = plan.scaling.lattice(frame.origin, frame.unit, contents.sample)
        self._pane_depth = round(min(contents.density + log_volume(frame.unit), plan.finest))
        # Where nothing is normalised, ω counts cells along the window's widest range.
        self._low, self._widest = frame.origin, 1.0
        if not plan.scaling.normalised:
            self._low, widest = extent(contents.cells, contents.rows, frame.unit, *usual)
            self._widest = widest or 1.0

    def adaptive(self, halvings: int) -> _Grid:
        plan, contents, d = self._plan, self._contents, self._plan.d
        extra = math.ceil(math.log2(self._widest))
        finest = asked = halvings * d if plan.parameters.grid else plan.finest
        if plan.parameters.max_omega:
            finest = min(finest, (plan.parameters.max_omega.bit_length() - 1 - extra) * d)
        ceiling, heavy = min(finest, self._pane_depth), min(finest, plan.finest) if contents.is_uneven else NO_FINER
        cells, depth = pool(contents.cells, contents.rows, *self._lattice, ceiling, ceiling, heavy, plan.budget)
        omega = 2 ** min(max(-(-depth // d) + extra, 0), _MAX_REPORTED_HALVINGS)
        return _Grid(cells, omega, depth // d, depth < asked)

    def fixed(self, omega: int) -> _Grid:
        """Any ω is a power of two on a stretched unit."""
        halvings, d, contents = (omega - 1).bit_length(), self._plan.d, self._contents
        asked, stretch = halvings * d, self._widest * 2**halvings / omega
        # A hair more, so that the greatest value is inside the last cell.
        lattice = self._low, self._lattice.unit * (stretch * (1 + 1e-9)), self._lattice.rank
        cells, depth = pool(contents.cells, contents.rows, *lattice, asked, asked, NO_FINER, self._plan.budget)
        panes_too_coarse = self._pane_depth + d * math.ceil(math.log2(stretch)) < asked
        return _Grid(cells, max(omega >> (asked - depth) // d, 1), depth // d, depth < asked or panes_too_coarse)
