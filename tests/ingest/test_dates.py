from datetime import UTC, datetime

import pytest

from gridmedian.errors import InputError, SettingsError

MOMENTS = [datetime(2024, 2, 1, 0, 5, tzinfo=UTC), datetime(2024, 3, 13, 17, 24, tzinfo=UTC)]
MILLISECONDS = [int(moment.timestamp()) * 1000 for moment in MOMENTS]


def table(*times):
    return "t;x\n" + "".join(f"{time};1\n" for time in times)


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %H:%M:%S %z",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y %H:%M",
        "%d.%m.%Y, %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %I:%M:%S%p",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_spellings_give_the_same_times(read, pattern):
    found = read(table(*(moment.strftime(pattern) for moment in MOMENTS)), time="t")
    assert found.batch.time.tolist() == MILLISECONDS


def test_zones_fractions_and_short_parts(read):
    found = read(table("31/1/2024 19:05:00.25 -05:00", "13/3/2024 22:54 +0530", "1 Feb 2024"), time="t")
    assert found.batch.time.tolist() == [MILLISECONDS[0] + 250, MILLISECONDS[1], MILLISECONDS[0] - 300_000]


def test_numbers_since_1970(read):
    nanoseconds = [time * 10**6 + 999_999 for time in MILLISECONDS]
    assert read(table(*nanoseconds), time="t", time_unit="ns").batch.time.tolist() == MILLISECONDS
    seconds = [time / 1000 for time in MILLISECONDS]
    assert read(table(*seconds), time="t", time_unit="s").batch.time.tolist() == MILLISECONDS
    for numbers in (seconds, MILLISECONDS, nanoseconds):
        assert read(table(*numbers), time="t").batch.time.tolist() == MILLISECONDS
    with pytest.raises(InputError, match=r"no likely time in ms .* 2024-02-01 \(--time-unit s\)"):
        read(table(*seconds), time="t", time_unit="ms")


@pytest.mark.parametrize(
    ("values", "fix", "expected"),
    [
        (["01/02/2024", "03/04/2024"], "dmy", "2024-02-01"),
        (["01/02/2024", "03/04/2024"], "mdy", "2024-01-02"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], "dmy", "2024-02-13"),
        (["16/12/06"], "ymd", "2016-12-06"),
        (["20240201"], "%Y%m%d", "2024-02-01"),
        (["20240201000500"], "%Y%m%d%H%M%S", "2024-02-01T00:05"),
        (["45323.5"], "excel", "2024-02-01T12:00"),
        (["2024020112"], "%Y%m%d%H", "2024-02-01T12:00"),
        (["2001", "2002"], "%Y", "2001-01-01"),
        ([f"{day:02}/03/2024" for day in range(1, 11)] + ["12/31/9999"], "dmy", "2024-03-01"),
        ([f"{day:02}/03/2024" for day in range(1, 11)] + ["10/31/2024"], "dmy", "2024-03-01"),
    ],
)
def test_doubt_is_refused_with_its_fix(read, values, fix, expected):
    with pytest.raises(InputError, match=rf"line \d: '[0-9/.]+' in 't' .*--time-format '?{fix}"):
        read(table(*values), time="t")
    moment = datetime.fromisoformat(expected).replace(tzinfo=UTC)
    assert read(table(*values), time="t", time_format=fix).batch.time[0] == moment.timestamp() * 1000


def test_the_order_once_shown_holds_for_the_whole_file(read, small_blocks):
    found = read(
        table("13/01/2024 00:05", "14/01/2024", "15/01/2024", *["01/02/2024 00:05"] * 500, "01/13/2024 00:05"), time="t"
    )
    assert found.batch.time[-1] == MILLISECONDS[0]
    assert found.faults == [(505, "bad_time")]


def test_bad_times_cost_only_their_row(read):
    found = read(
        table("13/3/2024 17:24", "", "soon", "31/2/2024 1:00", "13/3/2024 25:00", "13/3/2024 1:00 EST"),
        time="t",
    )
    assert found.batch.time.tolist() == MILLISECONDS[1:]
    assert found.faults == [(3, "missing_field"), *((line, "bad_time") for line in (4, 5, 6, 7))]
    assert read(table("soon"), time="t").faults == [(2, "bad_time")]


def test_date_and_time_in_two_columns(read):
    text = "Date;Time;x\n1/2/2024;00:05:00;1\n13/3/2024;17:24:00;2\n"
    assert read(text, time="date+time").batch.time.tolist() == MILLISECONDS
    for alone in ("Date", "Time"):
        with pytest.raises(InputError, match=r"line 2: .*--time Date\+Time"):
            read(text, time=alone)
    assert read(text, time="Date", time_format="dmy").batch.time[0] == MILLISECONDS[0] - 300_000


def test_a_pattern_that_does_not_fit(read):
    (reject,) = read(table("2024"), time="t", time_format="%d.%m.%Y").rejects
    assert reject.detail == "'t': '2024' does not fit --time-format '%d.%m.%Y'"
    with pytest.raises(SettingsError, match="--time-format '%Y %M'"):
        read(table("2024 12"), time="t", time_format="%Y %M")
