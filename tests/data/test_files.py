import csv
import datetime
import decimal
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stagent_jax.data import read_conversations, read_queries
from stagent_jax.errors import InputError
from stagent_jax.files.listing import list_files
from stagent_jax.files.records import read_records
from stagent_jax.files.text import MAX_RECORD

ROWS = [
    {"id": "a", "query": 'Is "Töölö" far; or near, by tram?'},
    {"id": "b", "query": "从北京到上海怎么走？"},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(rows=ROWS, separator=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=separator, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.jsonl", JSONL),
        ("q.jsonl", "\n" + JSONL.replace("\n", "\n \n\ufeff")),
        ("q.jsonl", JSONL.rstrip()),
        ("q.json", json.dumps(ROWS)),
        ("q.json", json.dumps(ROWS, indent=2)),
        ("q.json", "".join(json.dumps(row, indent=2) for row in ROWS)),
        ("queries", JSONL),
        ("q.csv", table()),
        ("Q.CSV", table(separator=";")),
        ("q.csv", "sep=;\n" + table(separator=";")),
        ("q.csv", "Query log, June\n\n" + table() + ",\n\n"),
        ("q.csv", table().replace("id,query", "ID, Query ")),
        ("q.csv", table().replace("\n", ",,\n")),
        ("q.csv", table(ROWS[:1]) + table(ROWS[1:])),
        ("q.csv", table([{"": i} | row for i, row in enumerate(ROWS)])),
        ("q.tsv", table(separator="\t")),
        ("q.txt", "Export\n" + table(separator="\t")),
        ("q.txt", "Export\n" + table()),
        ("q.csv", "Exported,2026-06-01\n" + table()),
    ],
)
def test_every_layout_gives_the_same_rows(write, name, text):
    assert read_queries(write(name, text)) == ROWS


PUZZLES = [{"puzzle": "Add 2, 3; then halve.", "secret": "2.5"}, {"puzzle": "Two\nlines, a|b", "secret": ""}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[("p.csv", table(PUZZLES, separator)) for separator in ",;\t|"],
        ("p.tsv", table(PUZZLES, "\t")),
        ("p.txt", "Export\n" + table(PUZZLES)),
        ("p.csv", "sep=;\n" + table(PUZZLES, ";")),
        ("p.csv", "Puzzles\nMade in June\nBy us\n\n" + table(PUZZLES) + ",\n\n"),
        ("p.csv", "Puzzles,\n,\n" + table(PUZZLES)),
        ("p.csv", "Puzzles, June\n" + table(PUZZLES, ";")),
        ("p.csv", table(PUZZLES).replace("secret\n", "secret\n\n")),
        ("p.csv", table([row | {"": ""} for row in PUZZLES])),
        ("p.csv", table([{"": i} | row for i, row in enumerate(PUZZLES)])),
        ("p.json", json.dumps(PUZZLES)),
    ],
)
def test_without_known_columns_the_header_is_the_first_full_row(write, name, text):
    assert [record.value for record in read_records(write(name, text))] == PUZZLES


@pytest.mark.parametrize("cells", [["7", "8"], ["a"], ["a, b", "c, d"], ["a", "b; c"], ["a|b", "c", "d"]])
def test_a_table_may_have_one_unknown_column(write, cells):
    rows = [{"secret": cell} for cell in cells]
    assert [record.value for record in read_records(write("p.csv", table(rows)))] == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", " has no records. Give a file with one or more records"),
        ("a,b\n", " has no records"),
        ("apple,3\npear,4\n", ":1: the first full row has the number '3'"),
        ("item;price,eur\npear;2,5\n", ":1: the separator could be ',' or ';'"),
        ("Puzzles, June\nword,clue\ncat,pet\n", ":1: the header could be this line or line 2"),
        ("Puzzles\n\nword\ncat\ndog\n", ":1: the header could be this line or line 3"),
        ("word,clue,\ncat,pet,easy\ndog,pet,hard\n", ":1: the header could be this line or line 2"),
        ("clue\nsmall; furry\nbig; grey\n", ":1: the header could be this line or line 2"),
        ("word,clue\ncat,pet\ndog,big,loud\nox,farm\n", ":3: the cell 'loud' has no column"),
    ],
)
def test_an_ambiguous_header_is_refused(write, text, message):
    with pytest.raises(InputError, match="p.csv" + message):
        list(read_records(write("p.csv", text)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_encoding_line_ends_and_gzip_change_nothing(write, encoding, newline, suffix, pack):
    for name, text in [("q.jsonl", JSONL), ("q.csv", table())]:
        assert read_queries(write(name + suffix, pack(text.replace("\n", newline).encode(encoding)))) == ROWS


def test_gb18030_is_recognised_far_into_the_file(write):
    path = write("q.txt", ("x" * 100_000 + "\n今天天气怎么样\n").encode("gb18030"))
    assert read_queries(path)[1]["query"] == "今天天气怎么样"


@pytest.mark.parametrize("query", ["北京", "附近有什么", "去机场", "今天天气怎么样"])
def test_one_short_gb18030_query_among_ascii_ones_is_read(write, query):
    lines = ['{"query": "Where is the nearest cafe?"}'] * 20 + [f'{{"query": "{query}"}}']
    assert read_queries(write("q.jsonl", "\n".join(lines).encode("gb18030")))[-1]["query"] == query


@pytest.mark.parametrize(
    ("encoding", "query"),
    [
        ("cp949", "가장 가까운 카페는 어디입니까?"),
        ("cp932", "一番近いカフェはどこですか"),
        ("cp932", "カフェはどこですか"),
        ("euc_jp", "一番近い喫茶店はどこですか"),
        ("big5", "最近的咖啡館在哪裡"),
        *[
            ("cp1252", word)
            for word in (
                "Café",
                "Hämeentie",
                "España",
                "Tromsø",
                "naïve",
                "£5",
                "it’s",
                "SÃO",
                "9 – 5",
                "9–5",
                "the students’ hall",
                "5 €",
            )
        ],
        ("cp1250", "Gdzie jest najbliższa kawiarnia w Łodzi?"),
        ("cp1250", "Kde je nejbližší kavárna?"),
        ("cp1251", "Где ближайшее кафе?"),
        ("cp866", "Где ближайший вокзал?"),
        ("cp850", "Wie spät fährt der Zug nach Köln über München?"),
        ("cp1253", "Πού είναι το πλησιέστερο καφέ"),
        ("cp1254", "En yakın kafe nerede İstanbul'da?"),
        ("utf-32", "Töölö 北京"),
    ],
)
@pytest.mark.parametrize("rows_before", [0, 3000])
def test_a_table_in_a_common_encoding_reads_as_the_clean_file(write, encoding, query, rows_before):
    text = "query\n" + "Where is the nearest cafe?\n" * rows_before + f"{query}\n"
    assert read_queries(write("q.csv", text.encode(encoding)))[-1]["query"] == query


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b"Caf\xe9\n" + b"plain\n" * 50_000 + "Töölö\n".encode(), 2),
        ("Töölö\n".encode() + "Hämeentie\n".encode("cp1252") * 20, 3),
        ("附近有什么".encode().replace(b"\xbf", b"?"), 2),
        ("今天天气怎么样\n附近有咖啡馆吗\n去机场".encode("gb18030")[:-1] + b"\n", 4),
        ("서울역 어디\n가장 가까운 카페는 어디입니까\n부산".encode("cp949")[:-1] + b"\n", 4),
        (b"plain\n" + "it’s".encode()[:-2] + b"s\n", 3),
    ],
    ids=["far apart", "joined", "one line", "gb18030", "cp949", "the only character"],
)
def test_a_damaged_text_does_not_pass_for_a_code_page(write, content, line):
    with pytest.raises(InputError, match=rf"q\.csv:{line}: the line is damaged"):
        read_queries(write("q.csv", b"query\n" + content))


@pytest.mark.parametrize(
    ("encoding", "query"),
    [("utf-8", "Töölö"), ("utf-8", "今天天气怎么样"), ("gb18030", "今天天气怎么样"), ("utf-8", "plain")],
)
@pytest.mark.parametrize("junk", [b"Caf\xc3", b"\xff\xfe", b"\0" * 64, b"a\0" + b"b" * 99 + b"\0\0"])
@pytest.mark.parametrize("at", [0, 3])
def test_one_damaged_line_does_not_change_how_the_rest_are_read(write, encoding, query, junk, at):
    for name, header, form in [("q.jsonl", [], b'{"query": "%s"}'), ("q.csv", [b"query"], b"%s")]:
        lines, faults = [form % query.encode(encoding)] * 3, []
        lines.insert(at, form % junk)
        path = write(name, b"\n".join([*header, *lines, b""]))
        records = read_records(path, ["query"], lambda _path, line, _cause: faults.append(line))  # noqa: B023
        assert [record.value["query"] for record in records] == [query] * 3
        assert faults == [len(header) + at + 1]


def test_plain_lines_are_taken_whole(write):
    lines = ["[urgent] a cafe, please", '"Kamppi" or not', "Text, not voice", "call,text"]
    for header in ("", "query\n"):
        assert [row["query"] for row in read_queries(write("q.txt", header + "\n\n".join(lines)))] == lines


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("q.json", '[\n{"query":\n"a"},\n\n{"query": "b"}]', [2, 5]),
        ("q.csv", 'Title\nquery\n"two\nlines"\n\nb\n', [3, 6]),
    ],
)
def test_records_know_the_line_they_start_on(write, name, text, lines):
    assert [record.line for record in read_records(write(name, text), ["query"])] == lines


def test_records_stream_before_a_later_fault_is_reached(write):
    records = read_records(write("q.jsonl", JSONL.encode() * 100 + b"\xff"), ["query"])
    assert next(records).value == ROWS[0]
    with pytest.raises(InputError, match=":201: "):
        list(records)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.jsonl", "", " has no records"),
        ("q.csv", "\n", " has no records"),
        ("q.txt", "a cafe\nnear Kamppi\0\n", ":2: .* NUL byte"),
        ("q.json", "[]", " has no records"),
        ("q.csv", "query\n", " has no records"),
        ("q.jsonl", '"a"\n{"query": "b"\n{"query": "c"}\n', ":2: the record is not valid JSON"),
        ("q.json", '[{"query": "a"},\n', ":2: the file ends before"),
        ("q.jsonl", '"a"\n7\n', ":2: 7 is not a record"),
        ("q.jsonl", '{"query": "a", "query": "b"}', ":1: the key `query` appears twice"),
        ("q.jsonl", '{"query": "a", "Query": "b"}', ":1: two fields are named `query`"),
        ("q.jsonl", r'{"query": "\ud83d"}', ":1: .* half of a character"),
        ("q.jsonl", '{"query": "a", "n": Infinity}', ":1: Infinity"),
        pytest.param("q.jsonl", '{"n": ' + "9" * 5000 + "}", ":1: a number", id="digits"),
        pytest.param("q.jsonl", '{"x": ' + "[" * 100 + "]" * 100 + "}", ":1: .* deeper than 100", id="deep"),
        pytest.param("q.jsonl", '{"x": ' + "[" * 100_000, ":1: .* deeper than 100", id="deeper"),
        ("q.csv", "question,id\na,1\n", ":2: no column .*'question', 'id'.*data.columns"),
        ("q.txt", "a cafe\t1\n", ":1: no header"),
        ("q.csv", "user,type,question\nann,text,A cafe\nbo,text,A bar\n", ":2: no column"),
        ("q.csv", "id,question\n1,A cafe\n2,text\n3,A bar\n", ":2: no column"),
        ("q.csv", "query,Query\na,b\n", ":1: two columns"),
        ("q.csv", "query\nok\nleft, right\n", ":3: the cell 'right' has no column"),
        ("q.csv", 'query\nok\n"never closed\nnext\n', ":3: the row's quotes"),
        ("q.txt", "Töölö ä\nä\n".encode() + b"\xe4m", ":3: .* Save the file as UTF-8"),
        ("q.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)[:-12], ":1: the gzip data is damaged"),
        ("q.parquet", b"PAR1\x15", ": the Parquet data cannot be read"),
        ("q.xlsx", b"PK\x03\x04cut short", " is a zip archive, a damaged workbook"),
        ("q.parquet", b"PAR1", " is a Parquet file with no rows"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(write, name, content, message):
    with pytest.raises(InputError, match=name + message):
        read_queries(write(name, content))


def test_a_path_that_is_no_file_is_refused(tmp_path):
    for path, message in [(tmp_path / "absent", "No such file"), (tmp_path, "directory"), ("", "No file")]:
        with pytest.raises(InputError, match=message):
            read_queries(path)


def test_the_size_limit_is_on_a_record_not_on_the_file(write):
    half = "x" * (MAX_RECORD // 2)
    assert len(read_queries(write("q.json", json.dumps([half] * 3)))) == 3
    for name, text in [("q.json", json.dumps([half * 2])), ("q.txt", half * 3)]:
        with pytest.raises(InputError, match=r":1: .* over 16,777,216 characters"):
            read_queries(write(name, text))


QUERIES = st.text(st.characters(exclude_categories=["Cc", "Cs", "Cf"]) | st.sampled_from(',;"\t\n'))


@given(queries=st.lists(QUERIES.map(str.strip).filter(bool), min_size=1), separator=st.sampled_from(",;\t"))
def test_any_text_survives_a_table(tmp_path_factory, queries, separator):
    rows = [{"id": str(i), "query": query} for i, query in enumerate(queries)]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(table(rows, separator).encode())
    assert read_queries(path) == rows


@given(start=st.integers(0, 200), length=st.integers(0, 5), junk=st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, start, length, junk):
    chat = json.dumps({"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{}"}]}]})
    cases = [
        ("d.jsonl", JSONL, read_queries),
        ("d.csv", table(), read_queries),
        ("d", chat, read_conversations),
    ]
    for name, text, read in cases:
        data, path = text.encode(), tmp_path_factory.getbasetemp() / name
        at = start % len(data)
        path.write_bytes(data[:at] + junk + data[at + length :])
        try:
            assert read(path)
        except InputError as error:
            assert str(error).startswith(str(path))


def parquet(table):
    pq.write_table(table, data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(("name", "pack"), [("q.parquet", bytes), ("part-0", bytes), ("q.gz", gzip.compress)])
def test_parquet_gives_the_same_rows(write, name, pack):
    assert read_queries(write(name, pack(parquet(pa.Table.from_pylist(ROWS))))) == ROWS


def test_parquets_types_become_json(write):
    columns = {
        "Text": [b"a", b"b"],
        "time": pa.array([1_780_306_200_000_000_001, None], pa.timestamp("ns")),
        "size": [{"x": 60.5, "y": 25.0}, None],
        "seen": [{"on": datetime.date(2026, 6, 1)}, {"fare": decimal.Decimal("2.5")}],
        "score": [float("nan"), 1.0],
        "__index_level_0__": [7, 8],
    }
    first, second = read_queries(write("q.parquet", parquet(pa.table(columns))))
    assert first == {
        **{"id": "line-1", "query": "a", "time": "2026-06-01T09:30:00", "size": {"x": 60.5, "y": 25.0}},
        **{"seen": {"on": "2026-06-01"}, "score": None},
    }
    assert second == {
        "id": "line-2",
        "query": "b",
        "time": None,
        "size": None,
        "seen": {"fare": 2.5},
        "score": 1.0,
    }


@pytest.mark.parametrize(
    ("name", "content", "bad_lines"),
    [
        ("q.jsonl", '{"query": "a"}\n{"query": "cut\n{"query": "b"}\n', [2]),
        ("q.jsonl", '{"query": "a"}\n{"query":\n{"query": "b"}\n', [2]),
        ("q.jsonl", 'ry": "x"}\n{"query": "a"}\n"query": "x"}\n{"query": "b"}\n{"que', [1, 3, 5]),
        ("q.jsonl", '{"query": "a"}\n[INFO] up\n2026-06-01 "x"\noops\n\n{"query": "b"}', [2, 3, 4]),
        ("q.jsonl", b'{"query": "a"}\n{"query": "\xc3"}\n\0\0\n{"query": "b"}', [2, 3]),
        ("q.json", '[{"query": "a"}, {"query": "x", "query": "y"}, {"query": "b"}]', [1]),
        (
            "q.json",
            '[\n {"query": "a"},\n {\n  "query": x,\n  "n": [\n   {}\n  ]\n },\n {"query": "b"}\n]',
            [3],
        ),
        ("q.json", '[\n{"query": "a"},\n{"query": "b"},\n{"query" 1}\n]\n', [4]),
        ("q.csv", 'query\n"open\na\nleft, right\nb\n', [2, 4]),
        ("q.csv", b'query\na\n"two\n\xfflines"\n"x"y\nb\n', [3, 5]),
        ("q.tsv", 'id\tquery\n1\t"open\n2\ta\n3\tb\n4\t\0 55"\n', [2, 5]),
        ("q.log", 'Started\n{"query": "a"}\n{"query": "b"}\n', [1]),
        ("q.txt", b"a\n\xc3\nx\0\nb", [2, 3]),
        pytest.param("q.txt", "a\n" + "x" * (MAX_RECORD + 9) + "\nb\n\0", [2, 4], id="long"),
    ],
)
def test_a_bad_record_can_be_passed_over_without_harm_to_its_neighbours(write, name, content, bad_lines):
    faults = []
    records = read_records(write(name, content), ["query"], lambda _path, line, _cause: faults.append(line))
    assert [each.value if name == "q.txt" else each.value["query"] for each in records] == ["a", "b"]
    assert faults == bad_lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"query": "a"}, {"query" "x"}, {"query": "b"}]', "not valid JSON"),
        ('[\n{"query": "a"},\n', "ends before"),
        (gzip.compress(JSONL.encode() * 9999, mtime=0)[:-12], "gzip data is damaged"),
    ],
    ids=["one line", "cut", "gzip"],
)
def test_a_fault_that_hides_other_records_is_never_passed_over(write, content, message):
    with pytest.raises(InputError, match=message):
        list(read_records(write("q.json", content), ["query"], lambda *_: None))


def test_folders_and_patterns_list_each_data_file_once(tmp_path, caplog):
    data = ["a.jsonl.gz", "b.txt", "day=1/part.parquet", "license_plates.csv", "notices/c.txt"]
    for name in [*data, "LICENSE.txt", "notes.md", ".old/c.csv", "_SUCCESS", "run/curated.jsonl"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def listed(*names):
        files = list_files([f"{tmp_path}/{name}" for name in names], "input", outside=tmp_path / "run")
        return [str(file.relative_to(tmp_path)) for file in files]

    assert listed("") == data
    assert f"1 file(s) of no known kind are not read, such as {tmp_path}/notes.md" in caplog.text
    assert listed("notes.md", "*.gz", "a.jsonl.gz", "day=*") == ["notes.md", data[0], data[2]]
    with pytest.raises(InputError, match=r"input: .*\*\.tsv.* is no file"):
        listed("*.tsv")
    with pytest.raises(InputError, match="where the results go"):
        listed("run")


def test_a_wide_header_over_short_rows_is_read_in_linear_time(write):
    """In quadratic time this takes minutes."""
    text = "query," + ",".join(f"c{number}" for number in range(100_000)) + "\n" + "a\n" * 3000
    assert (
        sum(record.value["query"] == "a" for record in read_records(write("q.csv", text), ["query"])) == 3000
    )


def test_rows_that_each_leave_a_quote_open_are_passed_over_in_linear_time(write):
    path, faults = write("q.csv", "id,query\n1,a\n" + 'x","y\n' * 50_000), []
    assert len(list(read_records(path, ["query"], lambda _path, line, _cause: faults.append(line)))) == 1
    assert faults == list(range(3, 50_003))


def test_bad_lines_below_a_long_record_are_passed_over_in_linear_time(write):
    first = json.dumps({"query": "a", "text": ["x" * 4000] * 1100}, indent=1)
    path, faults = write("q.jsonl", first + "\n" + "{x}\n" * 50_000 + '{"query": "b"}'), []
    records = read_records(path, ["query"], lambda _path, line, _cause: faults.append(line))
    assert [record.value["query"] for record in records] == ["a", "b"]
    assert faults == list(range(1106, 51_106))
