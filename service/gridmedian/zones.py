"""Between instants and the times on a zone's clocks, both in milliseconds since 1970."""

from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from gridmedian.arrays import Ints

DAY = 86_400_000
_MILLISECOND = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1)
# Clocks change on a quarter of an hour, so one look-up serves all the times in it.
_QUARTER = 900_000
_FIRST, _LAST = ((datetime(year, 6, 1) - _EPOCH) // _MILLISECOND for year in (1, 9999))


def local_time(instant: int, zone: str | None) -> int:
    return instant + _offset_at_instant(instant // _QUARTER, zone) if zone else instant


def instant_of(local: int, zone: str | None) -> int:
    """The first of the two, where clocks go back. A time that they skip is read as if they had not yet."""
    return local - _offset_at_local(local // _QUARTER, zone, 0) if zone else local


def local_times(instants: Ints, zone: str) -> Ints:
    quarters, places = np.unique(instants // _QUARTER, return_inverse=True)
    offsets = [_offset_at_instant(quarter, zone) for quarter in quarters.tolist()]
    return instants + np.array(offsets, np.int64)[places]


def instants_of(local: Ints, zone: str) -> tuple[Ints, Ints]:
    """The first and the last instant with each time. They differ in the hour that is repeated."""
    quarters, places = np.unique(local // _QUARTER, return_inverse=True)
    first, second = (
        local - np.array([_offset_at_local(quarter, zone, fold) for quarter in quarters.tolist()], np.int64)[places]
        for fold in (0, 1)
    )
    return first, np.maximum(first, second)


def _moment(quarter: int, zone: ZoneInfo) -> datetime:
    return (_EPOCH + min(max(quarter * _QUARTER, _FIRST), _LAST) * _MILLISECOND).replace(tzinfo=zone)


@lru_cache(maxsize=4096)
def _offset_at_instant(quarter: int, zone: str) -> int:
    rules = ZoneInfo(zone)
    return (rules.fromutc(_moment(quarter, rules)).utcoffset() or timedelta()) // _MILLISECOND


@lru_cache(maxsize=4096)
def _offset_at_local(quarter: int, zone: str, fold: int) -> int:
    return (_moment(quarter, ZoneInfo(zone)).replace(fold=fold).utcoffset() or timedelta()) // _MILLISECOND
