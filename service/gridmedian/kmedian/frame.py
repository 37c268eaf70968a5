"""From the features' ranges to a scale and a lattice, and when to revise them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Flags, Floats, Ints, kernel
from gridmedian.errors import SettingsError
from gridmedian.grid.space import UNMEASURED
from gridmedian.kmedian.samples import SAMPLE, explained_variance, usual_range
from gridmedian.kmedian.strays import Rules

_GROWN = 1.5
_NARROW, _COLLAPSED = 3, 64
# A range earns credit while windows bear it out, and spends it while they are narrow, both in window lengths.
# A new one starts in debt by as long as a single burst stays in the window.
_NEW_CREDIT, _MOST_CREDIT = -1.0, 8.0


class Frame(msgspec.Struct, frozen=True):
    origin: Floats
    span: Floats
    """Each feature's range as last adopted; 0 while it is flat."""
    credit: Floats
    scale: Floats
    unit: Floats
    """The length that ω divides, in the input's units."""


class Lattice(NamedTuple):
    origin: Floats
    unit: Floats
    rank: Ints
    """Each feature's turn to be halved."""


class Scaling:
    """What the settings fix of a frame. The rest is learnt."""

    def __init__(
        self, names: tuple[str, ...], scale: str | Mapping[str, float], bounds: Mapping[str, tuple[float, float]]
    ) -> None:
        divisors = {} if isinstance(scale, str) else scale
        if unknown := sorted(set(divisors) - set(names)):
            raise SettingsError(f"scale names {unknown[0]!r}, but the features are {', '.join(dict.fromkeys(names))}")
        self.normalised = scale == "auto"
        self._scale = np.array([1.0 if scale == "none" else divisors.get(name, np.nan) for name in names])
        self._low, high = np.array([bounds.get(name, (np.nan, np.nan)) for name in names], dtype=float).T
        self._span = high - self._low
        self._learnt = np.isnan(self._span)
        self._rescaled = self._learnt & np.isnan(self._scale)
        self._rescales, self._in_order = bool(self._rescaled.any()), np.arange(len(names))

    def stray_rules(self, budget: float, radius: float) -> Rules:
        return Rules(budget, self._scale, np.nan_to_num(self._span), radius)

    def revise(self, frame: Frame | None, low: Floats, span: Floats, progress: float = 1.0) -> Frame:
        """The frame after a window of this range. `progress` is step / window."""
        if frame is None:
            credit, flat_scale = np.full(len(span), _NEW_CREDIT + progress), np.maximum(np.abs(low), UNMEASURED)
        else:
            stale, span, credit = _judge(span, frame.span, frame.credit, self._learnt, progress)
            if not stale:
                return Frame(frame.origin, frame.span, credit, frame.scale, frame.unit)
            flat_scale = frame.scale
        span = np.where(self._learnt, span, self._span)
        scale = np.where(np.isnan(self._scale), np.where(span > 0, span, flat_scale), self._scale)
        unit = scale if self.normalised else scale * (float(np.max(span / scale)) or 1.0)
        return Frame(np.where(self._learnt, low, self._low), span, credit, scale, unit)

    def pane_lattice(
        self, frame: Frame, sample: Floats, sound_range: Callable[[Floats], tuple[Floats, Floats]]
    ) -> Lattice:
        """The frame's, but for features that these rows show it is about to be revised for."""
        origin, unit = frame.origin, frame.unit
        if self._rescales:
            usual = usual_range(sample)
            if _outgrows(usual[1], frame.scale):  # Strays may be why.
                usual = sound_range(sample)
            origin, unit = _anticipate(*usual, origin, unit, frame.scale, frame.credit, self._rescaled)
        return self.lattice(origin, unit, sample)

    def lattice(self, origin: Floats, unit: Floats, sample: Floats) -> Lattice:
        """With many features the budget runs out mid-round, so those that tell most of the others go first."""
        if len(unit) <= 3 or len(sample) < SAMPLE // 4:
            return Lattice(origin, unit, self._in_order)
        return Lattice(origin, unit, (-explained_variance(sample, origin, unit)).argsort(kind="stable").argsort())


@kernel
def _judge(
    seen: Floats, adopted: Floats, credit: Floats, learnt: Flags, progress: float
) -> tuple[bool, Floats, Floats]:
    """Whether any range must be revised; the ranges to adopt if so; and their credit."""
    stale, span, credit = False, seen.copy(), credit.copy()
    for j in range(len(seen)):
        narrow = seen[j] * _NARROW < adopted[j]
        if seen[j] > _NARROW * adopted[j]:
            credit[j] = _NEW_CREDIT
        credit[j] = credit[j] - progress if narrow else min(credit[j] + progress, _MOST_CREDIT)
        lapsed = narrow and (credit[j] < 1e-9 or 0 < seen[j] * _COLLAPSED < adopted[j])
        stale |= learnt[j] and (lapsed or seen[j] > _GROWN * adopted[j])
        if lapsed:
            credit[j] = 0.0
        else:
            span[j] = max(seen[j], adopted[j])
    return stale, span, credit


@kernel
def _outgrows(span: Floats, scale: Floats) -> bool:
    return bool((span > 2 * scale).any())


@kernel
def _anticipate(
    low: Floats, span: Floats, origin: Floats, unit: Floats, scale: Floats, credit: Floats, rescaled: Flags
) -> tuple[Floats, Floats]:
    origin, unit, widest = origin.copy(), unit.copy(), 0.0
    for j in range(len(span)):
        widest = max(widest, min(span[j] / scale[j], 1.0))
    for j in range(len(span)):
        ratio = span[j] / scale[j]
        if rescaled[j] and (ratio > 2 or (0 < ratio * _NARROW < widest and credit[j] <= 1)):
            origin[j] = low[j]
            unit[j] *= ratio if ratio > 2 else ratio / widest
    return origin, unit
