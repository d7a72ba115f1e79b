import json

import pytest

from experiments.cascade import recipe
from experiments.config import load_config
from stagent_jax import InputError
from stagent_jax.agent import Toolbox
from stagent_jax.runs import datasets
from stagent_jax.runs.services import Services
from tests.tools_env.maps import write_map
from tools_env.domain import Travel
from tools_env.scripted import ScriptedTeacher

pytestmark = pytest.mark.anyio


def demo(**data):
    return load_config("demo", {f"data.{name}": value for name, value in {"tasks": 12, **data}.items()})


def offline(config):
    return Services(config, Toolbox(config.tools))


async def conversations(**data):
    config = demo(**data)
    async with Toolbox(config.tools) as tools:
        return [each["messages"] for each in await datasets.conversations(Services(config, tools))]


async def test_made_up_names_replace_the_real_ones_alike_in_queries_calls_results_and_answers():
    renamed = await conversations(rename_places=True, unanswerable=0)
    rows, _ = datasets.split_rows(offline(demo()))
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
    assert len(datasets.held_out_rows(offline(load_config("demo", {"eval.queries": 4})))) == 4
    assert datasets.held_out_rows(offline(demo(conversations="chats.jsonl"))) == []


def write_village(folder, name="Lamp"):
    """Twenty shops along one street on the equator, with no cafe, park or tram."""
    points = {chr(65 + number): (0, number / 1000) for number in range(20)}
    tags = {node: {"name": f"{name} {node}{node.lower()}", "shop": "books"} for node in points}
    return str(write_map(folder, points, [("".join(points), {"highway": "residential"})], tags=tags))


def on_the_map(osm, config="demo", **fields):
    small = {"data.tasks": 8, "eval.queries": 4, "data.families": ["route", "stop_on_route"]}
    return load_config(config, {"tools.servers.travel.kwargs.osm": osm} | small | fields)


async def test_tasks_are_drawn_solved_and_renamed_on_the_map_that_the_tools_have(tmp_path, caplog):
    config = on_the_map(write_village(tmp_path), **{"data.rename_places": True, "data.unanswerable": 0.5})
    train, held_out = datasets.split_rows(offline(config))
    assert (len(train), len(held_out)) == (8, 4) and all("Lamp" in row["query"] for row in train + held_out)
    assert "no train task of the families stop_on_route" in caplog.text
    teacher = ScriptedTeacher(Travel(config))
    assert list(teacher.combinations().values()) == [["route"]]
    assert "Lamp" in teacher.write_tasks(list(teacher.combinations()))[0]["query"]

    async with Toolbox(config.tools) as tools:
        solved = [each["messages"] for each in await datasets.conversations(Services(config, tools))]
    assert {messages[-1]["content"][:5] for messages in solved} == {"It is", "I cou"}
    assert not {messages[0]["content"] for messages in solved} & {row["query"] for row in train}


def test_a_map_with_no_task_is_refused(tmp_path):
    config = on_the_map(write_village(tmp_path, "lamp"), **{"data.families": ["route", "itinerary"]})
    with pytest.raises(InputError, match=r"data\.families is wrong: the map has no train task of route"):
        datasets.split_rows(offline(config))


async def test_the_cascades_pool_follows_the_maps_contents(tmp_path):
    for name in ("Lamp", "Door"):
        fields = {"cascade.stages": ["pool"], "data.families": ["route"], "data.unanswerable": 1}
        await recipe.train(
            on_the_map(write_village(tmp_path, name), "cascade_demo", **fields), tmp_path / "run"
        )
        assert name in (tmp_path / "run/pool/queries.jsonl").read_text()
        assert (tmp_path / "run/pool/negatives.jsonl").read_text().count("\n") == 8
