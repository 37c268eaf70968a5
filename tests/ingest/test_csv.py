import csv
import io
import random

import numpy as np
import pytest

from gridmedian.errors import InputError

CLEAN = "site,x,y\n007,1.5,-2\nNA,0.25,1234.5\n007,3,4\n"
POINTS = [[1.5, -2], [0.25, 1234.5], [3, 4]]
SEMICOLONS = CLEAN.replace(",", ";")

SPELLINGS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "site     x       y\n007    1.5      -2 \n NA   0.25  1234.5\n007      3       4\n",
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": 'site,x,y\n007,"1,5",-2\nNA,"0,25","1234,5"\n007,3,4\n',
    "typographic minus": CLEAN.replace("-", "−"),
    "accountant's minus": CLEAN.replace("-2", "(2)"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "capitals": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "bare separators": CLEAN + ",,\n , , \n",
    "title": "Survey, spring 2024\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "export details": "Exported: 2024-05-01\nRows,3\n" + CLEAN,
    "group names": ",position,\n" + CLEAN,
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing in rows only": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "trailing in header only": CLEAN.replace("y", "y,"),
    "unnamed index": ",site,x,y\n0,007,1.5,-2\n1,NA,0.25,1234.5\n2,007,3,4\n",
}


@pytest.mark.parametrize("features", [("x", "y"), ()])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_clean_result(read, spelling, features):
    found = read(SPELLINGS[spelling], *features, key="site")
    assert (found.points, found.keys, found.rejects) == (POINTS, ["007", "NA", "007"], [])
    assert tuple(name.lower() for name in found.batch.names) == ("x", "y")


def test_names_are_spelled_as_given_and_an_exact_match_wins(read):
    assert read("Lat , LON\n1,2\n", "lon", "lat").batch.names == ("lon", "lat")
    assert read("t,T\n1,2\n", "T").points == [[2]]
    with pytest.raises(InputError, match="'aB' fits more than one column: 'ab', 'AB'"):
        read("ab,AB\n1,2\n", "aB")
    with pytest.raises(InputError, match="fits more than one column"):
        read("x,x\n1,2\n")


def test_a_missing_column_lists_the_columns(read):
    with pytest.raises(InputError, match=r"data\.csv: there is no column 'z'; the columns are 'site', 'x', 'y'"):
        read("Title\n" + SEMICOLONS, "x", "z")


def test_origin_is_the_line_in_an_editor(read):
    found = read('Title\n\nx,note\n1,a\n\n2,"two\nlines"\n?,b\n3,c\n', "x")
    assert (found.lines, found.faults) == ([4, 6, 9], [(8, "missing_field")])


def test_bad_values_cost_only_their_row(read):
    text = "x,y\n1,2\n?,2\n1,\nNA,2\n1,NaN\n1,abc\ninf,-Infinity\n"
    found = read(text, "x", "y")
    assert found.points == [[1, 2], [np.inf, -np.inf]]
    assert found.faults == [*((line, "missing_field") for line in (3, 4, 5, 6)), (7, "bad_value")]
    assert [found.rejects[i].detail.partition(". ")[0] for i in (0, -1)] == [
        "'x' has no value",
        "'y': 'abc' is not a number",
    ]
    found = read(text, "x", "y", allow_missing=True)
    assert np.isnan(found.batch.points).sum(axis=0).tolist() == [2, 2]
    assert found.faults == [(7, "bad_value")]


def test_keys_and_weights_may_not_be_missing(read):
    found = read(f"k,w,x\na,2,1\n,2,1\nb,,1\n{'c' * 1025},2,1\n", key="k", weight="w", allow_missing=True)
    assert (found.batch.names, found.keys, found.batch.weight.tolist()) == (("x",), ["a"], [2])
    assert found.faults == [(3, "missing_field"), (4, "missing_field"), (5, "too_large")]


@pytest.mark.parametrize("features", [("x",), ("x", "y", "z")])
def test_a_long_row_does_not_hide_a_short_one(read, small_blocks, features):
    rows = "1,2,3\n" * 900
    found = read(f"x,y,z\n{rows}4,5\n6,7,8,9\n{rows}", *features, allow_missing=True)
    assert [(r.origin, r.detail) for r in found.rejects] == [
        (902, "the row has 2 fields, not 3"),
        (903, "the row has 4 fields, not 3"),
    ]
    assert found.batch.points[:, 0].tolist() == [1] * 1800


def test_stray_quotes_lose_no_other_row(read):
    found = read('x,note\n1,5" pipe\n2,"never closed\n3,plain\n4,"a ""b"", c"\n5,"open\n6,z\n', "x", key="note")
    assert (found.points, found.keys) == ([[1], [3], [4], [6]], ['5" pipe', "plain", 'a "b", c', "z"])
    assert found.faults == [(3, "undecodable"), (6, "undecodable")]


def test_a_last_row_of_totals_is_no_point(read):
    found = read("name,x\nTotal,1\nb,2\nTotal,3\n\n")
    assert (found.points, found.faults) == ([[1], [2]], [(4, "bad_value")])


def test_a_numeric_column_may_start_out_empty(read):
    found = read("x,y,day\n" + "1,,01.02.2024\n" * 20_000 + "1,2,01.02.2024\n", allow_missing=True)
    assert (found.batch.names, found.points[-1]) == (("x", "y"), [1, 2])


@pytest.mark.parametrize(
    ("text", "value", "with_point", "with_comma"),
    [
        ("x;y\n7;1\n1.234;2\n", "1.234", 1.234, 1234),
        ("x\ty\n7\t1\n1,234\t2\n", "1,234", 1234, 1.234),
        ('x,y\n7,1\n"1,234",2\n', "1,234", 1234, 1.234),
        ("x;y\n7;0.5\n1,234;2\n8;0,5\n9;0.25\n", "1,234", 1234, 1.234),
    ],
)
def test_an_unsettled_decimal_mark_is_refused(read, text, value, with_point, with_comma):
    with pytest.raises(InputError, match=f"line 3: '{value}' in 'x' .* --decimal"):
        read(text, "x", "y")
    for mark, expected in ((".", with_point), (",", with_comma)):
        found = read(text, "x", "y", decimal=mark)
        assert found.points[found.lines.index(3)][0] == expected


def test_other_numbers_settle_the_decimal_mark(read, small_blocks):
    assert read("x;y\n1.234;0.5\n", "x").points == [[1.234]]
    assert read("x;y\n1.234;0,5\n", "x", "y").points == [[1234, 0.5]]
    whole = "x;y\n" + "1;2\n" * 2000
    assert read(whole + "0,5;1.234\n").points[-1] == [0.5, 1234]
    with pytest.raises(InputError, match="line 2002"):
        read(whole + "1.000;1\n")
    (reject,) = read("x;y\n0,5;1\n0,7;1\n0.5;1\n").rejects
    assert reject.detail == "'x': '0.5' is a number only with --decimal '.'"


def test_a_file_without_a_header(read):
    with pytest.raises(InputError, match=r"line 1: '1,2' looks like data.* --header-line 0"):
        read("1,2\n3,4\n")
    assert read("1,2\n3,4\n", header_line=0).points == [[1, 2], [3, 4]]
    assert read("0;1\n3;4\n", "1", header_line=1).points == [[4]]


def test_two_possible_headers(read):
    text = "Source,survey\nx,y\n1,2\n"
    with pytest.raises(InputError, match=r"line 1 .* line 2 .* --header-line"):
        read(text)
    assert read(text, header_line=2).batch.names == ("x", "y")
    assert read(text, "y").points == [[2]]


def test_a_rival_separator_in_text(read):
    assert read("x,y,tags\n1,2,a;b\n3,4,c;5\n").points == [[1, 2], [3, 4]]
    assert read("Survey, spring\nname;x\na;1,5\nb;2,5\n").points == [[1.5], [2.5]]


def test_one_column(read):
    assert read("wind speed\n1.5\n\n2\n").points == [[1.5], [2]]
    with pytest.raises(InputError, match="--decimal ','"):
        read("x\n1,5\n2,25\n")
    assert read("x\n1,5\n2,25\n", decimal=",").points == [[1.5], [2.25]]


def test_no_rows(read):
    assert read("x,y\n", "x") == (None, [])
    with pytest.raises(InputError, match="no rows below the header"):
        read("x,y\n")
    with pytest.raises(InputError, match="it is empty"):
        read("\n\n", "x")


@pytest.mark.parametrize("seed", range(6))
def test_agrees_with_the_csv_module_across_blocks(read, small_blocks, seed):
    rng, text, expected, ragged = random.Random(seed), io.StringIO(), [], []
    writer = csv.writer(text, delimiter=",;\t"[seed % 3], lineterminator=["\n", "\r\n"][seed % 2])
    writer.writerow(["x", "note", "key", "y"])
    line = 2
    for number in range(1500):
        alphabet = 'ab,;\t"\né' if number // 300 % 2 else "abé"
        note, key = ("<" + "".join(rng.choices(alphabet, k=rng.randrange(6))) + ">" for _ in range(2))
        row = [rng.gauss(0, 1), note, key, rng.randrange(100)]
        if rng.random() < 0.01:
            row = [1] * rng.choice([1, 3, 5])
            ragged.append((line, "undecodable"))
        else:
            expected.append((line, [row[3], row[0]], key))
        writer.writerow(row)
        line += 1 + sum(str(cell).count("\n") for cell in row)
    found = read(text.getvalue(), "y", "x", key="key")
    assert list(zip(found.lines, found.points, found.keys, strict=True)) == expected
    assert found.faults == ragged


@pytest.mark.parametrize("seed", range(4))
def test_junk_between_rows_loses_none_of_them(read, small_blocks, seed):
    rng, lines = random.Random(seed), ["x,y,z", *["0,0,0"] * 30]
    for number in range(600):
        lines += ["".join(rng.choices('x^1,," \t\0\x1e\x1f', k=rng.randrange(8))), f'{number},"1",-7']
    found = read("\n".join(lines), "x", "z")
    assert [x for x, z in found.points if z == -7] == list(range(600))


def test_the_original_power_file(read, data_folder):
    path = data_folder / "household_power_original_slice.txt.gz"
    found = read(path, time="Date+Time")
    joined = read(data_folder / "household_power.csv.gz", time="time").batch.take(slice(15_920))
    assert found.faults == [(6841, "missing_field"), (6842, "missing_field")]
    np.testing.assert_array_equal(found.batch.points, joined.points)
    np.testing.assert_array_equal(found.batch.time, joined.time)
