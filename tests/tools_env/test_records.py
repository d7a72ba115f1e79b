import gzip

import pytest

from tools_env import DataError
from tools_env.world.records import read_rows


def read(path):
    return read_rows(path, ["name"], {"name", "size"}, lambda row: (row["name"], int(row["size"])))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "name,size\nÅbo,1\nNA,2\n".encode()),
        ("a.csv", "\ufeffOur towns\r\n\r\nName;SIZE\r\nÅbo;1\r\nNA;2\r\n".encode()),
        ("a.tsv.gz", gzip.compress("name\tsize\nÅbo\t1\nNA\t2\n".encode())),
        ("a.jsonl", '{"Name": "Åbo", "size": 1}\n{"name": "NA", "size": "2"}\n'.encode()),
        ("a.json", '[{"name": "Åbo", "size": 1}, {"name": "NA", "size": 2}]'.encode()),
    ],
    ids=["csv", "spreadsheet", "gzipped tsv", "jsonl", "json"],
)
def test_every_format_gives_the_same_rows(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == [("Åbo", 1), ("NA", 2)]


def test_a_plain_line_reaches_the_parser_as_text(tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    assert read_rows(tmp_path / "a.txt", ["name"], {"name"}, str.upper) == ["ONE", "TWO"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"name,size\nOulu,1\nKemi,big\n", "a.csv:3: invalid literal .* 'big'"),
        ("a.jsonl", b'{"name": "Oulu", "size": 1}\n{"name": "Ke', "a.jsonl:2"),
        ("a.csv.gz", gzip.compress(b"name,size\nOulu,1\n")[:-9], "a.csv.gz"),
    ],
    ids=["the parser's", "cut line", "cut archive"],
)
def test_any_fault_is_a_data_error_that_says_where(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        read(tmp_path / name)
