"""Choosing a window's grid, and solving on it."""

import math
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.grid.cells import MAX_HALVINGS, NO_FINER, extent, pool
from gridmedian.kmedian import members, strays
from gridmedian.kmedian.choose_k import Pace, Stance, Window, choose_centers, resolution_of
from gridmedian.kmedian.frame import Frame
from gridmedian.kmedian.panes import Contents, log_volume
from gridmedian.kmedian.plan import Plan
from gridmedian.kmedian.points import Points, standardise
from gridmedian.kmedian.samples import sound_range, unflatten
from gridmedian.kmedian.search import assign
from gridmedian.kmedian.solver import Solution, solve_by_local_search, solve_by_plugin

_FIRST_HALVINGS, _SPLITTING_HALVINGS = 6, 3
# A center that is freed from one stray may go to the next.
_LONELY_ROUNDS = 3
_CHOICES_PER_TURNOVER = 8
_MAX_REPORTED_HALVINGS = 62


class Solved(NamedTuple):
    """Centers for some cells."""

    cells: Floats
    points: Points
    solution: Solution
    nearest: Ints
    distances: Floats
    members: Floats
    """As `members.describe` gives it."""
    cost: float
    upper: float


class Grid(NamedTuple):
    cells: Floats
    omega: int
    halvings: int
    """That every feature has had."""
    capped: bool


class Start(NamedTuple):
    """What a window takes over from the one before."""

    frame: Frame | None
    centers: Floats
    wanted: int | None
    stance: Stance | None
    has_shifted: bool


class Fit(NamedTuple):
    frame: Frame
    origin: Floats
    """Of the scaled space: a point is (x − origin) / frame.scale."""
    start: Floats
    """The last window's centers, scaled."""
    k: int
    grid: Grid
    solved: Solved
    """The grid's cells, strays aside."""
    strays: Floats | None
    """As `strays.pool_groups` gives them."""
    wanted: int
    """The halvings that Equation 18 asks for at this cost, where the next window starts."""
    stance: Stance | None


def fit(plan: Plan, contents: Contents, start: Start, window: int) -> Fit:
    """Solve from the last centers, refining the grid until Equation 18 holds for this window's own cost."""
    parameters = plan.parameters
    halvings = _FIRST_HALVINGS if start.wanted is None else start.wanted
    problem = _Problem(plan, contents, start, window)
    grid = problem.grids.fixed(parameters.omega) if parameters.omega else problem.grids.adaptive(halvings)
    while True:
        solved, labels = problem.solve(grid.cells)
        if len(solved.cells) > problem.k and solved.upper:
            wanted = _equation_18(plan, problem.frame, solved.cost or solved.upper)
        else:  # Every cell has a center, so the cost says nothing. Only cells that hold several places need splitting.
            wanted = grid.halvings + (_SPLITTING_HALVINGS if solved.points.spread else 0)
        is_adaptive = parameters.grid and not parameters.omega
        is_fine_enough = is_adaptive and wanted <= grid.halvings
        if is_fine_enough or not is_adaptive or (grid.capped and wanted <= halvings):
            grid = grid._replace(capped=False) if is_fine_enough else grid
            groups = None if labels is None else strays.pool_groups(grid.cells, labels)
            return Fit(
                problem.frame, problem.origin, problem.last, problem.k, grid, solved, groups, wanted, problem.stance
            )
        halvings, grid = wanted, problem.grids.adaptive(wanted)


class _Problem:
    """What holds for a window on any grid: its frame, its usual range and its k."""

    def __init__(self, plan: Plan, contents: Contents, start: Start, window: int) -> None:
        self._plan, self._contents, self._seed = plan, contents, window
        low, span = sound_range(contents.sample, plan.stray_rules, contents.cells, contents.rows, contents.tuples)
        unflatten(low, span, contents.cells, contents.rows)
        self._usual = low, low + span
        # Before the first window, a frame rests on the first pane alone.
        frame = None if start.wanted is None else start.frame
        self.frame = plan.scaling.revise(frame, low, span, plan.windows.step / plan.windows.length)
        self.grids = _Grids(plan, contents, self.frame, (low, span))
        self.origin = np.zeros(3) if plan.radius else self.frame.origin
        self.last = self._first_guess = (start.centers - self.origin) * (1 / self.frame.scale)
        self.stance: Stance | None = None
        if plan.parameters.k == "auto":
            stance = start.stance or Stance(window + plan.turnover)
            stance = Stance(window + plan.turnover, stance.doubted_since) if start.has_shifted else stance
            self._first_guess, self.stance = self._choose_k(stance, window)
        self.k = len(self._first_guess) if plan.parameters.k == "auto" else plan.parameters.k

    def solve(self, cells: Floats) -> tuple[Solved, Ints | None]:
        """Also each cell's group of strays, if any were set aside."""
        labels, budget = self._far_strays(cells), self._plan.stray_rules.budget
        solved = self._solve_without(cells, labels)
        few = strays.least_cluster(self._contents.tuples)
        for _ in range(_LONELY_ROUNDS if budget and len(solved.cells) > self.k else 0):
            is_lonely = strays.lonely_centers(solved.solution.centers, solved.members, solved.upper, few)
            if is_lonely is None:
                break
            earlier = np.full(len(cells), strays.KEPT) if labels is None else labels
            more, first_free = earlier.copy(), earlier.max() + 1
            more[earlier == strays.KEPT] = np.where(is_lonely[solved.nearest], first_free + solved.nearest, strays.KEPT)
            if np.array_equal(more := strays.within_budget(more, cells, budget)[0], earlier):
                break
            solved, labels = self._solve_without(cells, more), more
        return solved, labels

    def _far_strays(self, cells: Floats) -> Ints | None:
        return strays.far_within_budget(cells, *self._usual, self._plan.stray_rules, self._contents.tuples)

    def _points(self, cells: Floats, labels: Ints | None) -> tuple[Floats, Points]:
        kept = cells if labels is None else cells.compress(labels == strays.KEPT, axis=0)
        return kept, Points(*standardise(kept, self.origin, self.frame.scale))

    def _solve_without(self, cells: Floats, labels: Ints | None) -> Solved:
        plan, start, tuples = self._plan, self._first_guess, self._contents.tuples
        cells, points = self._points(cells, labels)
        if plan.solver is None:
            solution = solve_by_local_search(points, start, self.k, plan.parameters, plan.radius, tuples, self._seed)
        else:
            solution = solve_by_plugin(plan.solver, points, start, self.k, plan.radius)
        centers = plan.space.onto_circles(solution.centers, self.origin, self.frame.scale)
        nearest, squared = assign(points.means, centers)
        cost, upper, distances = members.costs(points.shares, points.variances, squared)
        table = members.describe(cells, nearest, distances, len(centers))
        return Solved(cells, points, Solution(centers, solution.lower), nearest, distances, table, cost, upper)

    def _choose_k(self, stance: Stance, window: int) -> tuple[Floats, Stance]:
        plan, contents = self._plan, self._contents
        is_due = window % max(plan.turnover // _CHOICES_PER_TURNOVER, 1) == 0
        if not is_due and 0 < len(self.last) <= plan.parameters.max_k:
            return self.last, stance
        cells = self.grids.adaptive(MAX_HALVINGS).cells
        cells, points = self._points(cells, self._far_strays(cells))
        resolution = np.array([resolution_of(values) for values in contents.sample.T[1:-1]]) / self.frame.scale
        tuples = float(cells[:, 0].sum()) ** 2 / contents.squared_weight
        evidence, pace = Window(points, tuples, resolution), Pace(window, plan.turnover)
        return choose_centers(evidence, self.last, plan.parameters.max_k, stance, pace)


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

    def adaptive(self, halvings: int) -> Grid:
        plan, contents, d = self._plan, self._contents, self._plan.d
        extra = math.ceil(math.log2(self._widest))
        finest = asked = halvings * d if plan.parameters.grid else plan.finest
        if plan.parameters.max_omega:
            finest = min(finest, (plan.parameters.max_omega.bit_length() - 1 - extra) * d)
        ceiling, heavy = min(finest, self._pane_depth), min(finest, plan.finest) if contents.is_uneven else NO_FINER
        cells, depth = pool(contents.cells, contents.rows, *self._lattice, ceiling, ceiling, heavy, plan.budget)
        omega = 2 ** min(max(-(-depth // d) + extra, 0), _MAX_REPORTED_HALVINGS)
        return Grid(cells, omega, depth // d, depth < asked)

    def fixed(self, omega: int) -> Grid:
        """Any ω is a power of two on a stretched unit."""
        halvings, d, contents = (omega - 1).bit_length(), self._plan.d, self._contents
        asked, stretch = halvings * d, self._widest * 2**halvings / omega
        # A hair more, so that the greatest value is inside the last cell.
        lattice = self._low, self._lattice.unit * (stretch * (1 + 1e-9)), self._lattice.rank
        cells, depth = pool(contents.cells, contents.rows, *lattice, asked, asked, NO_FINER, self._plan.budget)
        panes_too_coarse = self._pane_depth + d * math.ceil(math.log2(stretch)) < asked
        return Grid(cells, max(omega >> (asked - depth) // d, 1), depth // d, depth < asked or panes_too_coarse)
