"""What is settled from leading records, and what never is."""

import random

import pytest

from gridmedian.batch import Fields, Reason
from gridmedian.errors import InputError, UnsettledError
from gridmedian.ingest.messages.decoder import Decoder, Encoding
from tests.ingest.messages import NOW, as_json, tuples


def stream(fields, records, sizes, lead=1000):
    """The tuples and rejects of a topic that is polled in pieces of these sizes, in turn."""
    decoder, messages, found, rejects = Decoder(fields, Encoding("json"), lead=lead), [*map(as_json, records)], [], []
    start = end = turn = 0
    while end < len(messages):
        end, turn = end + sizes[turn % len(sizes)], turn + 1
        try:
            decoded = decoder.decode(messages[start:end])
        except UnsettledError:
            continue
        found += tuples(decoded)
        rejects += [(start + reject.origin, reject.reason) for reject in decoded.rejects]
        start = end
    return found, rejects


@pytest.mark.parametrize("sizes", [[1, 1000], [2000], [7], [1, 1, 400]])
@pytest.mark.parametrize(("first", "reason"), [([1, 2, 3], "bad_value"), (5, "bad_value"), (None, "missing_field")])
def test_an_odd_first_message_fixes_no_width(first, reason, sizes):
    assert stream(Fields(("v",)), [{"v": first}] + [{"v": [1, 2]}] * 1000, sizes) == ([(1, 2)] * 1000, [(0, reason)])


@pytest.mark.parametrize("sizes", [[1, 1000], [2000]])
def test_a_first_null_fixes_no_width_where_it_is_allowed(sizes):
    found, rejects = stream(Fields(("v",), allow_missing=True), [{"v": None}] + [{"v": [1, 2]}] * 1000, sizes)
    assert (found[1:], len(found[0]), rejects) == ([(1, 2)] * 1000, 2, [])


def test_plain_records_wait_for_no_lead():
    assert len(stream(Fields(("x",), "t"), [{"x": "1.5", "t": NOW}] * 3, [1])[0]) == 3


@pytest.mark.parametrize("sizes", [[1], [500]])
@pytest.mark.parametrize("place", [0, 1, 50])
@pytest.mark.parametrize("stray", [{"x": "4,5"}, {"x": "1,2,3"}, {"t": 0}, {"t": NOW // 1000}, {"t": "01/02/2024"}])
@pytest.mark.parametrize("usual", [{"x": 1.5, "t": NOW}, {"x": "12.345", "t": "2024-05-01T12:00Z"}])
def test_one_stray_neither_settles_nor_stops_a_stream(usual, stray, place, sizes):
    records = [usual] * place + [usual | stray] + [usual] * 30
    found, rejects = stream(Fields(("x",), "t"), records, sizes, lead=20)
    assert found == [(float(usual["x"]), NOW)] * (place + 30)
    assert rejects == [(place, Reason.BAD_VALUE if "x" in stray else Reason.BAD_TIME)]


@pytest.mark.parametrize(
    ("record", "fix"),
    [
        ({"t": "01/03/2024"}, "--time-format dmy"),
        ({"t": "03/03/2024"}, "--time-format"),
        ({"t": 20150}, "--time-unit d"),
        ({"x": "1,234"}, "--decimal"),
    ],
)
def test_a_stream_that_stays_in_doubt_stops(record, fix):
    with pytest.raises(InputError, match=fix):
        stream(Fields(("x",), "t"), [{"x": 1, "t": NOW} | record] * 20, [3], lead=20)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_an_unused_column_never_makes_thousands(read, separator):
    text = separator.join(["amps", "volts", "lines\n12.345", "230.125", '"4,5"\n'])
    if separator != ",":
        with pytest.raises(InputError, match="--decimal"):
            read(text, "amps", "volts")
    else:
        assert read(text, "amps", "volts").points == [[12.345, 230.125]]


def test_a_few_odd_values_in_a_used_column_make_no_thousands_either(read):
    found = read("x,y\n" + '"4,5",1\n' * 3 + "12.345,1\n" * 200, "x")
    assert (found.points, len(found.rejects)) == ([[12.345]] * 200, 3)


def test_one_stray_date_decides_nothing_in_a_file_that_shows_its_order(read):
    found = read("t,x\n12/31/9999,1\n" + "".join(f"{day:02}/05/2024 12:00,1\n" for day in range(1, 20)), time="t")
    assert (found.batch.time[0], found.faults) == (NOW, [(2, "bad_time")])


def test_dates_may_take_many_rows_to_show_their_order(read, small_blocks):
    rows = "".join(f"{day:02}/05/2024 12:00,1\n" * 300 for day in range(1, 14))
    assert read(f"t,x\n{rows}", time="t").batch.time[[0, -1]].tolist() == [NOW, NOW + 12 * 86_400_000]


def test_a_pattern_takes_no_short_year(read):
    found = read("t,x\n01/05/2024,1\n01/02/24,1\n", time="t", time_format="%d/%m/%Y")
    assert (found.batch.time.tolist(), found.faults) == ([NOW - 12 * 3_600_000], [(3, "bad_time")])


def test_history_in_milliseconds_passes_through_1970(read, small_blocks):
    times = sorted(random.Random(0).sample(range(-4 * 10**11, 4 * 10**11, 3 * 10**9), 250))
    assert read("t,x\n" + "".join(f"{time},1\n" for time in times), time="t").batch.time.tolist() == times
