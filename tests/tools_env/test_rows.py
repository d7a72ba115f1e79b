"""The `time` and `position` of a travel query, as a file is read."""

import json

import pytest

from stagent_jax.data import read_queries
from stagent_jax.errors import InputError
from tools_env.rows import FIELDS


@pytest.fixture
def read(tmp_path):
    def read(*rows):
        (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return read_queries(tmp_path / "q.jsonl", FIELDS)

    return read


def test_null_and_blank_fields_are_absent(read):
    assert read({"query": "a", "time": "", "position": float("nan")}) == [{"id": "line-1", "query": "a"}]


def test_the_names_are_read_in_any_case(read):
    assert read({"query": "a", "Time": "2026-06-01"})[0]["time"] == "2026-06-01T00:00:00"


@pytest.mark.parametrize(
    ("field", "written", "value"),
    [
        ("time", "2026-06-01 09:30", "2026-06-01T09:30:00"),
        ("time", "2026/6/1 9:30", "2026-06-01T09:30:00"),
        ("time", "2026-06-01", "2026-06-01T00:00:00"),
        ("time", "20260601T0930Z", "2026-06-01T09:30:00+00:00"),
        ("time", "2026-06-01T09:30:00+03:00", "2026-06-01T09:30:00+03:00"),
        ("position", "60.1690, 24.9316", "60.1690,24.9316"),
        ("position", [-33.9, 151], "-33.9,151"),
        ("position", {"lng": 24.9, "lat": 60.1}, "60.1,24.9"),
        ("position", {"latitude": 60.1, "longitude": 24.9}, "60.1,24.9"),
    ],
)
def test_each_field_takes_one_form(read, field, written, value):
    assert read({"query": "a", field: written})[0][field] == value


@pytest.mark.parametrize(
    ("field", "written"),
    [
        ("time", "01/02/2026"),
        ("time", "2026-02-30"),
        ("time", "2026-06-01 9:30 PM"),
        ("time", 1701011200123),
        ("position", "Kamppi"),
        ("position", "60,17"),
        ("position", "116.6,33.2"),
        ("position", [60.1, 24.9, 3]),
    ],
)
def test_a_wrong_field_is_refused_with_its_line_and_the_remedy(read, field, written):
    with pytest.raises(InputError, match=f"q.jsonl:2: `{field}` is .* Write it as"):
        read("fine", {"query": "a"} | {field: written})
