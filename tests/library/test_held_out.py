"""Nothing that repeats a held-out row is trained on."""

import asyncio

import pytest

import stagent_jax
from stagent_jax import InputError
from stagent_jax.config import Config, checked
from stagent_jax.envs.toolbox import Toolbox
from stagent_jax.files.writing import write_lines
from stagent_jax.runs import datasets
from stagent_jax.runs.services import Services
from tests.library.support import Tally


@pytest.fixture
def services(tmp_path):
    def services(changes=None, **files):
        config = stagent_jax.default_config()
        config.model.path = "unused"
        config.update_from_flattened_dict(changes or {})
        for field, rows in files.items():
            write_lines(tmp_path / f"{field}.jsonl", rows)
            config.data[field] = str(tmp_path / f"{field}.jsonl")
        config = checked(config, Config)
        return Services(config, Toolbox(config.tools))

    return services


def queries(*texts, **fields):
    return [{"query": text, **fields} for text in texts]


def test_a_query_is_left_out_however_it_is_written_and_past_eval_queries_too(services, caplog):
    train = queries("Where is 1?", "where  is 2", "Where is ３？", "Where is 4?", split="train")
    held_out = queries("Where is 1?", "Where is 2?", "Where is 3?", split="test")
    kept, held = datasets.split_rows(services({"eval.queries": 1}, queries=train, eval_queries=held_out))
    assert [row["query"] for row in kept] == ["Where is 4?"] and len(held) == 1
    assert "3 of the 4 records" in caplog.text


def test_the_same_words_with_another_context_are_another_query(services):
    train = queries("Sum it.", context="1, 2") + queries("Sum it.", context="3, 4")
    kept, _ = datasets.split_rows(services(queries=train, eval_queries=train[:1]))
    assert [row["context"] for row in kept] == ["3, 4"]


def test_one_greeting_opens_other_tasks_if_the_user_goes_on_otherwise(services):
    train = [{"query": "Hi, I need help.", "followups": [f"Where is {n}?"]} for n in range(3)]
    kept, _ = datasets.split_rows(services(queries=train, eval_queries=train[:1]))
    assert [row["followups"][0]["text"] for row in kept] == ["Where is 1?", "Where is 2?"]


def test_a_fraction_that_is_held_out_takes_its_near_copies_along(services):
    train = queries(*(each for n in range(20) for each in (f"Where is {n}?", f"where is {n}")))
    kept, held = datasets.split_rows(services(queries=train))
    assert kept and not {row["query"][9:].strip("?") for row in kept} & {
        row["query"][9:].strip("?") for row in held
    }


def test_an_envs_rows_are_compared_without_their_ids(services):
    train = [{"id": n, "modulus": n} for n in (3, 4)]
    found = services({"env.factory": Tally}, queries=train, eval_queries=[{"id": "a", "modulus": 3}])
    assert [row["modulus"] for row in datasets.split_rows(found)[0]] == [4]


def test_an_envs_rows_are_compared_by_their_questions_unless_most_ask_the_same(services):
    for questions, kept in (("abc", [1, 2]), ("aaa", [0, 1, 2])):
        train = [{"question": each, "index": n} for n, each in enumerate(questions)]
        found = services({"env.factory": Tally}, queries=train, eval_queries=[{"question": "A", "index": 9}])
        assert [row["index"] for row in datasets.split_rows(found)[0]] == kept


def test_one_file_for_both_is_refused_unless_nothing_is_evaluated(services):
    both = dict.fromkeys(("queries", "eval_queries"), queries("a", "b"))
    with pytest.raises(InputError, match=r"All of .*queries.jsonl repeats held-out queries"):
        datasets.split_rows(services(**both))
    assert len(datasets.split_rows(services({"eval.queries": 0}, **both))[0]) == 2


def test_sft_leaves_out_the_conversations_that_ask_an_envs_held_out_question(services):
    chats = [{"prompt": text, "completion": "ok"} for text in "abc"]
    rows = [{"question": "A"}, {"prompt": [{"role": "user", "content": "b"}]}]
    found = services({"env.factory": Tally}, conversations=chats, eval_queries=rows)
    assert [each["messages"][0]["content"] for each in asyncio.run(datasets.conversations(found))] == ["c"]


def test_sft_leaves_out_the_conversations_that_ask_a_held_out_query(services):
    texts = "a", "Context: c\nb", "b", "d"
    chats = [
        {"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": "ok"}]}
        for text in texts
    ]
    chats.append({"messages": chats[3]["messages"] + chats[0]["messages"]})
    found = services(conversations=chats, eval_queries=queries("A") + queries("b", context="c"))
    assert [each["messages"][0]["content"] for each in asyncio.run(datasets.conversations(found))] == ["d"]
