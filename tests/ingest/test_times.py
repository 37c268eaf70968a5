import random
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from gridmedian.batch import Fields
from gridmedian.ingest.objects import column_of
from gridmedian.ingest.schema import Schema
from gridmedian.ingest.table import MILLIS, Column
from gridmedian.ingest.time_units import explain
from gridmedian.ingest.times import Times
from tests.ingest.messages import NOW

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read(values, unit=None, passes_1970=False):
    """Milliseconds, and which are bad."""
    times = Times(column_of(list(values)), Fields(("x",), "t", time_unit=unit)).resolve(Schema(passes_1970=passes_1970))
    return times.milliseconds, times.is_bad


def test_iso_text_agrees_with_the_standard_library():
    rng, texts, expected = random.Random(0), [], []
    for _ in range(3000):
        zone = rng.choice([None, UTC, timezone(timedelta(minutes=rng.randint(-1439, 1439)))])
        moment = datetime(2, 1, 1, tzinfo=zone) + timedelta(microseconds=rng.randrange(315 * 10**15))
        text = moment.isoformat(rng.choice("T "), rng.choice(["hours", "minutes", "seconds", "microseconds"]))
        text = text.replace("+00:00", "Z")
        texts.append(text.replace("-", "", 2).replace(":", "") if rng.random() < 0.2 else text)
        parsed = datetime.fromisoformat(texts[-1])
        since = parsed.replace(tzinfo=parsed.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
        expected.append(since // timedelta(milliseconds=1))
    values, bad = read(texts)
    assert values.tolist() == expected
    assert not bad.any()


@pytest.mark.parametrize(
    ("text", "after_noon"),
    [
        ("2024-05-01", -12 * 3_600_000),
        ("2024-05-01 14:00:00 +02", 0),
        ("2024-05-01t12:00:00,25z", 250),
        ("2024-05-01T14:00:00+02:00[Europe/Oslo]", 0),
        ("2024-05-01 14:00:00.25 +0200 CEST m=+0.01", 250),
        ("Wed May 01 2024 14:00:00 GMT+0200 (CEST)", 0),
        ("May 1, 2024, 12:00\u202fPM", 0),
        ("30 April 2024 24:00", -12 * 3_600_000),
        (str(NOW), 0),
    ],
)
def test_other_spellings(text, after_noon):
    assert read([text])[0].tolist() == [NOW + after_noon]


def test_text_that_is_no_time_is_bad():
    texts = [None, "", "01-02-03", "01/05/2024", "20240501", "2023-02-29", "2024-13-01", "2024-05-00", "0000-01-01"]
    ends = [
        "T",
        "T25:00",
        "T12:60",
        "T12:00:",
        "T12:00:00.",
        "T12:00+",
        "T12:00+24:00",
        "T13:00 PM",
        "T12:00[Europe/Oslo]",
        "T12:00Zx",
        "é",
    ]
    _, bad = read(texts + [f"2024-05-01{end}" for end in ends])
    assert bad.all()


@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.parametrize("told", PER_SECOND)
@pytest.mark.parametrize("actual", PER_SECOND)
def test_a_wrong_epoch_unit_is_named(actual, told, dtype):
    number = dtype(NOW // 1000 * PER_SECOND[actual])
    values, bad = read([number], told)
    if actual == told:
        assert (values[0], bad[0]) == (NOW, False)
    else:
        assert bad[0]
        assert f"2024-05-01 (--time-unit {actual})" in explain(number, told)


def test_toy_and_historical_times_are_usable():
    usable = [0, 1, 2, 60_000, 86_400_000, 31_536_000_000, 173_000_000_000, -3_700_000_000_000]
    values, bad = read(usable, "ms", passes_1970=True)
    assert values.tolist() == usable
    assert not bad.any()


def test_fractions_keep_their_millisecond_and_non_finite_times_are_bad():
    values, bad = read(NOW // 1000 + np.arange(1000) / 1000, "s")
    assert (values == NOW + np.arange(1000)).all()
    assert not bad.any()
    assert read(np.array([np.nan, np.inf, -1e300]), "s")[1].all()


def test_a_declared_unit_is_not_second_guessed():
    values, bad = Times(Column.of_kind(MILLIS, np.array([NOW // 1000, 2**63 - 1])), Fields(("x",), "t")).resolve(
        Schema()
    )[::2]
    assert (values[0], bad.tolist()) == (NOW // 1000, [False, True])
