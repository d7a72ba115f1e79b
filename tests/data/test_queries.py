import json

import pytest

from stagent_jax.data import read_queries
from stagent_jax.errors import InputError


@pytest.fixture
def read(write):
    return lambda *rows: read_queries(write("q.jsonl", "\n".join(map(json.dumps, rows))))


def test_a_row_needs_only_its_text_and_gets_an_id_from_its_line(read):
    assert read({"query": " a "}, {"Text": "b"}, "c") == [
        {"id": "line-1", "query": "a"},
        {"id": "line-2", "query": "b"},
        {"id": "line-3", "query": "c"},
    ]


def test_rows_that_share_a_line_get_distinct_ids(read):
    assert [row["id"] for row in read(["a", "b"])] == ["line-1", "line-1.2"]


def test_other_fields_are_carried_through_untouched(read):
    row = {"id": "x", "query": "a", "text": "b", "Label": None, "slots": [[1, "[2]"]], "note": "[1]"}
    assert read(row) == [row]


def test_null_and_blank_known_fields_are_absent(read):
    row = {"id": None, "query": "a", "time": "", "position": float("nan"), "check": None}
    assert read(row) == [{"id": "line-1", "query": "a"}]


@pytest.mark.parametrize(
    ("field", "written", "value"),
    [
        ("id", 7, "7"),
        ("time", "2026-06-01 09:30", "2026-06-01T09:30:00"),
        ("time", "2026/6/1 9:30", "2026-06-01T09:30:00"),
        ("time", "2026-06-01", "2026-06-01T00:00:00"),
        ("time", "20260601T0930Z", "2026-06-01T09:30:00+00:00"),
        ("time", "2026-06-01T09:30:00+03:00", "2026-06-01T09:30:00+03:00"),
        ("position", "60.1690, 24.9316", "60.1690,24.9316"),
        ("position", [-33.9, 151], "-33.9,151"),
        ("position", {"lng": 24.9, "lat": 60.1}, "60.1,24.9"),
        ("position", {"latitude": 60.1, "longitude": 24.9}, "60.1,24.9"),
        ("tools", "search, route", ["search", "route"]),
        ("tools", [], []),
        ("context", {"city": "北京"}, '{"city": "北京"}'),
        ("difficulty", "-1", -1),
        ("difficulty", "2E+00", 2),
    ],
)
def test_known_fields_take_one_form(read, field, written, value):
    assert read({"query": "a", field: written})[0][field] == value


@pytest.mark.parametrize(
    ("field", "written"),
    [
        ("query", ["a"]),
        ("id", {}),
        ("difficulty", "#DIV/0!"),
        ("time", "01/02/2026"),
        ("time", "2026-02-30"),
        ("time", "2026-06-01 9:30 PM"),
        ("time", 1701011200123),
        ("position", "Kamppi"),
        ("position", "60,17"),
        ("position", "116.6,33.2"),
        ("position", [60.1, 24.9, 3]),
        ("tools", "['search']"),
        ("tools", [{"name": "search"}]),
        ("followups", "At noon."),
        ("followups", [{"cue": ["when"], "text": "At noon."}]),
    ],
)
def test_a_wrong_field_is_refused_with_its_line_and_the_remedy(read, field, written):
    with pytest.raises(InputError, match=f"q.jsonl:2: `{field}` is .* Write it as"):
        read("fine", {"query": "a"} | {field: written})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "a"}, "`query` or `text` in .*question"),
        ({"query": " ", "text": "b"}, "the query is empty"),
        ({"id": 1, "query": "b"}, "the id '1' is on line 1 too"),
    ],
)
def test_a_row_without_a_query_or_a_distinct_id_is_refused(read, row, message):
    with pytest.raises(InputError, match=f"q.jsonl:2: .*{message}"):
        read({"id": "1", "query": "a"}, row)


def test_table_cells_hold_json_and_empty_ones_are_absent(write):
    text = 'query,tools,check,note,zip\n"[1, 2]","[""f""]","{""facts"": [""9°C""]}",[sic],00100\nb,,,\n'
    assert read_queries(write("q.csv", text)) == [
        {
            "id": "line-2",
            "query": "[1, 2]",
            "tools": ["f"],
            "check": {"facts": ["9°C"]},
            "note": "[sic]",
            "zip": "00100",
        },
        {"id": "line-3", "query": "b"},
    ]


def test_broken_json_in_a_cell_is_refused(write):
    with pytest.raises(InputError, match=":2: `check` is not valid JSON"):
        read_queries(write("q.csv", 'query,check\na,"{""facts"": }"\n'))
