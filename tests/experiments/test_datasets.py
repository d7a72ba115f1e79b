import json

import pytest

from experiments import datasets
from experiments.config import load_config
from stagent_jax.agent import Toolbox

pytestmark = pytest.mark.anyio


def demo(**data):
    return load_config("demo", {f"data.{name}": value for name, value in {"tasks": 12, **data}.items()})


async def conversations(**data):
    config = demo(**data)
    async with Toolbox(config.tools) as tools:
        return [each["messages"] for each in await datasets.conversations(config, tools)]


async def test_made_up_names_replace_the_real_ones_alike_in_queries_calls_results_and_answers():
    renamed = await conversations(rename_places=True, unanswerable=0)
    rows, _ = datasets.queries(demo())
    for row, messages in zip(rows, renamed, strict=True):
        if row["family"] == "nearest_then_route":
            query, _, found, call, _, answer = messages
            arguments = call["tool_calls"][0]["function"]["arguments"]
            assert arguments["origin"] in query["content"]
            assert found["content"].startswith(f"{arguments['destination']} |")
            assert arguments["destination"] in answer["content"]
            assert row["check"]["facts"][0] not in json.dumps(messages, ensure_ascii=False)


async def test_the_teacher_admits_it_when_a_real_tool_refuses():
    for *_, result, answer in await conversations(unanswerable=1):
        assert result["content"].startswith("Error: ")
        assert answer["content"] == "I could not look that up."


def test_sft_on_a_users_conversations_is_not_evaluated_on_the_generated_tasks():
    assert len(datasets.eval_queries(load_config("demo", {"eval.queries": 4}))) == 4
    assert datasets.eval_queries(load_config("demo", {"data.conversations": "chats.jsonl"})) == []
