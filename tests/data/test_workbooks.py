import datetime
import io
import zipfile

import openpyxl
import pytest

from stagent_jax.data import read_conversations, read_queries
from stagent_jax.data.queries import read_rows
from stagent_jax.errors import InputError
from stagent_jax.files.listing import list_files

TABLE = [["id", "query", "note"], ["a", 'Is "Töölö" far; or near,\nby tram?', "x|y"], ["b", "从北京到上海"]]
ROWS = [{"id": "a", "query": TABLE[1][1], "note": "x|y"}, {"id": "b", "query": TABLE[2][1], "note": ""}]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


@pytest.fixture
def save(write):
    """Saves a workbook, with replacements in its sheets' XML for what only other programs write."""

    def run(book, *changes):
        book.save(saved := io.BytesIO())
        with zipfile.ZipFile(saved) as source, zipfile.ZipFile(data := io.BytesIO(), "w") as target:
            for name in source.namelist():
                content = source.read(name)
                for old, new in changes if "worksheets" in name else ():
                    assert old in content
                    content = content.replace(old, new)
                target.writestr(name, content)
        return write("t.xlsx", data.getvalue())

    return run


@pytest.mark.parametrize(
    "rows", [TABLE, [["Queries, June"], [], *TABLE, []], [[None, *row] for row in TABLE]]
)
def test_a_sheet_gives_the_rows_of_its_csv(save, rows):
    path = save(workbook(empty=[], table=rows))
    assert read_rows(path) == ROWS
    assert read_queries(path) == [{name: cell for name, cell in row.items() if cell} for row in ROWS]


def test_one_column_is_not_split(save):
    rows = read_rows(save(workbook(table=[["puzzle; hint"], ["a; b"], ["c; d"]])))
    assert [row["puzzle; hint"] for row in rows] == ["a; b", "c; d"]


def test_conversations_and_folders_are_read_too(save, write):
    path = save(workbook(table=[["prompt", "completion"], ["2 + 2?", 4]]))
    assert read_conversations(path)[0]["messages"][1] == {"role": "assistant", "content": "4"}
    write("~$t.xlsx", b"lock")
    assert list_files([str(path.parent)], "input") == [path]


def test_typed_cells_become_text(save):
    cells = {
        "48213": 48213.0,
        "0.3": 0.1 + 0.2,
        "TRUE": True,
        "2026-06-01": datetime.date(2026, 6, 1),
        "2026-06-01T00:00:00": datetime.datetime(2026, 6, 1),
        "09:30:00": datetime.time(9, 30),
        "a\nb": "a_x000D_\nb",
        "00100": 100,
    }
    book = workbook(table=[["value"], *([value] for value in cells.values())])
    book["table"]["A9"].number_format = "00000"
    assert [row["value"] for row in read_rows(save(book))] == list(cells)


def test_a_wrong_stated_size_drops_no_row(save):
    assert read_rows(save(workbook(table=TABLE), (b'ref="A1:C3"', b'ref="A1:A1"'))) == ROWS


def test_a_formula_is_its_value_and_is_refused_without_one(save):
    book = workbook(table=[["query", "answer"], ["a", "=1+1"]])
    with pytest.raises(InputError, match=r"t\.xlsx:2: the formula in B2 has never been computed"):
        read_queries(save(book))
    assert read_queries(save(book, (b"</f>", b"</f><v>2</v>")))[0]["answer"] == "2"


def test_the_sheet_is_the_one_with_the_header_and_two_are_refused(save):
    book = workbook(notes=[["Made in June"]], train=TABLE, test=TABLE[:2])
    with pytest.raises(InputError, match=r"sheets \['train', 'test'\]"):
        read_queries(save(book))
    book["train"].sheet_state = "hidden"
    assert len(read_queries(save(book))) == 1
    with pytest.raises(InputError, match=r"sheets \['notes', 'test'\]"):
        read_rows(save(book))


def test_a_damaged_sheet_is_refused(save):
    with pytest.raises(InputError, match="the workbook cannot be read"):
        read_queries(save(workbook(table=TABLE), (b"</sheetData>", b"")))
