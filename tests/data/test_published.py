"""Rows in the shapes that well-known datasets have. The contents are made up."""

import csv
import json

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stagent_jax.config.schema import DataConfig
from stagent_jax.data import read_conversations, read_queries
from stagent_jax.data.queries import read_rows
from stagent_jax.envs.prompt import PromptConfig, opening
from stagent_jax.errors import InputError
from stagent_jax.files.writing import write_lines
from stagent_jax.trajectory import whole_row
from tools_env.rows import FIELDS


def said(*turns):
    return [{"role": role, "content": text} for role, text in zip(turns[::2], turns[1::2], strict=True)]


QUESTION = {"query": "question"}
GSM8K = {"question": "Ann has 2 hens and buys 3. How many now?", "answer": "2+3=<<2+3=5>>5\n#### 5"}
SPIDER = {"db_id": "farm", "query": "SELECT count(*) FROM hens", "question": "How many hens are there?"}
HOTPOT = {
    "id": 7,
    "question": "Who keeps the hens?",
    "context": {"title": ["Ann"], "sentences": [["Ann keeps hens."]]},
    **{"difficulty": "hard", "time": "soon", "tools": [{"name": "f"}], "followups": "no", "system": "SI"},
}
VERL = {
    "data_source": "hens",
    "prompt": said("system", "Count.", "user", "How many?"),
    "reward_model": {"style": "rule", "ground_truth": "5"},
    "extra_info": {"index": 0, "tools_kwargs": None, "question": "How many hens?"},
}
TURNS = said("user", "Two hens.", "assistant", "Noted.", "user", "How many?")


def saved(folder, kind, rows):
    path = folder / f"rows.{kind}"
    if kind == "jsonl":
        write_lines(path, rows)
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif kind == "csv":
        with path.open("w", newline="") as file:
            cells = ([v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows)
            csv.writer(file).writerows([rows[0], *cells])
    else:
        path = datasets.Dataset.from_list(rows) if kind == "Dataset" else rows
    return DataConfig(queries=path).queries


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv", "list", "Dataset"])
@pytest.mark.parametrize(
    ("row", "columns", "messages"),
    [
        (GSM8K, QUESTION, said("system", "Ours.", "user", GSM8K["question"])),
        (SPIDER, QUESTION, said("system", "Ours.", "user", SPIDER["question"])),
        (HOTPOT, QUESTION, said("system", "Ours.", "user", HOTPOT["question"])),
        (VERL, {}, VERL["prompt"]),
        (VERL, {"query": "extra_info.question"}, said("system", "Ours.", "user", "How many hens?")),
        (
            {"prompt": "Hens:", "system": "Go on.", "difficulty": "4.5"},
            {},
            said("system", "Go on.", "user", "Hens:"),
        ),
        (VERL | {"query": SPIDER["query"]}, {}, VERL["prompt"]),
        (VERL | {"text": "How many? 5"}, {}, VERL["prompt"]),
        ({"prompt": "Hens:", "text": "Hens: 5"}, {}, said("system", "Ours.", "user", "Hens:")),
        ({"turns": TURNS}, {"query": "turns.0.content"}, said("system", "Ours.", "user", "Two hens.")),
        ({"prompt": TURNS, "context": "x"}, {}, said("system", "Ours.") + TURNS),
        (
            {"Ask": "Who?", "rules": "Name one.", "text": "Ann."},
            {"query": "ask", "system": "rules", "context": "text"},
            said("system", "Name one.", "user", "Context: Ann.\nWho?"),
        ),
    ],
)
def test_the_model_gets_the_prompt_alone_and_the_reward_the_whole_row(tmp_path, kind, row, columns, messages):
    read, _ = read_queries(saved(tmp_path, kind, [row, row]), FIELDS, columns)
    assert opening(PromptConfig(system="Ours."), read) == messages
    assert not read.keys() & {"difficulty", "time", "tools", "followups"}
    expected = row | ({"id": "7"} if kind == "csv" and "id" in row else {})
    assert {name: whole_row(read)[name] for name in row} == expected


def test_our_own_layout_may_have_messages_and_a_system_prompt_too():
    one, other = read_queries([{"query": TURNS, "System": "Count."}, {"query": "Hi", "system": None}])
    assert opening(PromptConfig(system="Ours."), one) == said("system", "Count.") + TURNS
    assert whole_row(one)["query"] == TURNS
    assert opening(PromptConfig(system="Ours."), other) == said("system", "Ours.", "user", "Hi")


def test_a_prompt_keeps_its_last_space():
    assert read_queries([{"prompt": "def f():\n    "}])[0]["query"] == "def f():\n    "


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv", "list"])
@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        (GSM8K, {}, r"""\['question', 'answer'\].*data.columns = \{"query": "question"\}"""),
        (SPIDER, {}, r"""holds SQL.*data.columns = \{"query": "question"\}"""),
        (GSM8K, {"query": "problem"}, r"`problem`, which is not among \['question', 'answer'\]"),
        (GSM8K, {"question": "query"}, r"""data.columns = \{"query": "question"\}"""),
        (SPIDER, {"question": "query"}, "holds SQL"),
        (GSM8K | {"final": "5"}, QUESTION | {"answer": "final"}, "would overwrite the column `answer`"),
        ({"prompt": repr(TURNS)}, {}, "as Python prints them"),
        ({"prompt": TURNS[:2]}, {}, "End a prompt with the user's message"),
        ({"prompt": said("robot", "Hi")}, {}, "the role 'robot' is unknown"),
        (VERL | {"system": "Guess."}, {}, "two system prompts"),
        ({"prompt": " ", "answer": "5"}, {}, "the query is empty"),
    ],
)
def test_an_unknown_or_ambiguous_layout_is_refused(tmp_path, kind, row, columns, message):
    with pytest.raises(InputError, match=rf":\d: .*{message}"):
        read_queries(saved(tmp_path, kind, [row]), None, columns)


def test_columns_add_fields_to_an_envs_rows_and_overwrite_none():
    assert read_rows([GSM8K], {"task": "question"}) == [{"id": "line-1", **GSM8K, "task": GSM8K["question"]}]
    with pytest.raises(InputError, match="would overwrite the column `query`"):
        read_rows([SPIDER], QUESTION)


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv", "Dataset"])
@pytest.mark.parametrize("name", ["prompt", "query"])
def test_one_mapping_serves_sft_and_rl(tmp_path, kind, name):
    source, columns = (
        saved(tmp_path, kind, [GSM8K | {"system": "SI"}]),
        {name: "question", "completion": "answer"},
    )
    with pytest.raises(InputError, match=r"'question', 'answer'.*data\.columns = "):
        read_conversations(source)
    (read,) = read_conversations(source, columns)
    assert read["messages"] == said("user", GSM8K["question"], "assistant", GSM8K["answer"])
    assert read_queries(source, None, columns)[0]["query"] == GSM8K["question"]


def test_rows_from_python_are_copied_as_plain_data():
    given = [{"prompt": "Sum.", "terms": np.arange(2), "sum": np.float64(1), "range": (0, 1)}]
    (row,) = DataConfig(queries=given).queries
    given[0]["prompt"] = "Changed."
    assert repr(row) == repr({"prompt": "Sum.", "terms": [0, 1], "sum": 1.0, "range": [0, 1]})


def test_a_data_frames_missing_values_are_null():
    rows = DataConfig(queries=[{"query": "Sum.", "context": np.nan, "sum": np.nan}]).queries
    assert read_queries(rows) == [{"id": "line-1", "query": "Sum.", "sum": None}]


def test_sft_names_the_columns_that_a_mapping_leaves_out(caplog):
    row = {"instruction": "Add.", "input": "1 and 1", "output": 2}
    (read,) = read_conversations([row], {"prompt": "instruction", "completion": "output"})
    assert read["messages"][1]["content"] == "2" and "no part in training: input." in caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "query\nHi"), ("a.csv", "query,n\nHi,x"), ("a.tsv", "query\tn\nHi\tx"), ("a.txt", "Hi")],
)
@pytest.mark.parametrize("read", [read_queries, read_rows])
def test_markdowns_fences_are_no_rows(tmp_path, read, name, text):
    (tmp_path / name).write_text(f"```text\n{text}\n```\n")
    assert [row["query"] for row in read(tmp_path / name)] == ["Hi"]


def test_a_fence_inside_a_cell_stays(tmp_path):
    assert (
        read_rows(saved(tmp_path, "csv", [{"code": "Run\n```\nf()\n```\nit"}]))[0]["code"].count("```") == 2
    )


def test_a_datasets_calls_do_not_get_each_others_arguments():
    calls = [{"name": "f", "arguments": {"a": 1}}, {"name": "g", "arguments": {"b": 2}}]
    rows = [
        {"messages": [*said("user", "Go."), {"role": "assistant", "tool_calls": [each]}]} for each in calls
    ]
    stored = datasets.Dataset(pa.Table.from_pylist(rows))
    read = read_conversations(DataConfig(conversations=stored).conversations)
    assert [each["messages"][1]["tool_calls"][0]["function"] for each in read] == calls
