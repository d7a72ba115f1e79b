import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stagent_jax.data import read_queries
from stagent_jax.data.queries import read_rows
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


@pytest.mark.parametrize(
    "fields",
    [
        {"time": "2026/6/1 9:30", "position": [60.1, 24.9]},
        {"time": 12.5, "position": "goalkeeper"},
        {"Time": "", "position": None},
    ],
)
def test_time_and_position_mean_nothing_to_the_library(read, fields):
    assert read({"query": "a"} | fields) == [{"id": "line-1", "query": "a"} | fields]


def test_null_and_blank_known_fields_are_absent(read):
    row = {"id": None, "query": "a", "context": "", "difficulty": float("nan"), "check": None}
    assert read(row) == [{"id": "line-1", "query": "a"}]


@pytest.mark.parametrize(
    ("field", "written", "value"),
    [
        ("id", 7, "7"),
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
        ({"question": "a"}, "`query`, `text` or `prompt` among .*question"),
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


ROWS = [
    {"id": 7, "text": " a ", "Tools": "saw, axe", "difficulty": "hard", "context": {"n": 1}, "time": None},
    {"id": 8, "text": "", "Tools": "", "difficulty": "2", "context": {"n": 2}, "time": 0.5},
]


def test_an_envs_rows_need_no_query_and_stay_as_they_stand_in_jsonl(write):
    assert read_rows(write("r.jsonl", "\n".join(map(json.dumps, ROWS)))) == ROWS


def test_an_envs_rows_stay_as_they_stand_in_parquet(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "r.parquet")
    assert read_rows(tmp_path / "r.parquet") == ROWS


def test_an_envs_table_cells_stay_text_unless_they_hold_a_json_list_or_object(write):
    text = 'secret,Tools,difficulty,board\n007,"saw, axe",hard,"[[1, 2]]"\n1.50,,2,"{""n"": 1}"\n'
    assert read_rows(write("r.csv", text)) == [
        {"id": "line-2", "secret": "007", "Tools": "saw, axe", "difficulty": "hard", "board": [[1, 2]]},
        {"id": "line-3", "secret": "1.50", "Tools": "", "difficulty": "2", "board": {"n": 1}},
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [({"id": 1}, "the id 1 is on line 1 too"), ({"id": [1]}, "`id` is .* Write it as"), (5, "not a record")],
)
def test_an_envs_row_with_a_wrong_id_or_no_fields_is_refused(write, row, message):
    with pytest.raises(InputError, match=f"r.jsonl:2: .*{message}"):
        read_rows(write("r.jsonl", f'{{"id": 1}}\n{json.dumps(row)}'))
