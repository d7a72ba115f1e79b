"""Each family's prompts against transformers', and its calls read back in rollouts."""

import datetime
import functools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers.utils import chat_template_utils

from stagent_jax import InputError
from stagent_jax.agent import Agent, AgentConfig, ChatFormat, Toolbox, ToolsConfig, families
from stagent_jax.agent.parsing import Call
from stagent_jax.config import Config
from stagent_jax.model import hf_config
from stagent_jax.model.pretrained import load_config
from stagent_jax.runs.prepare import chat_of_run
from tests.agent.family_tokenizers import BOS, EOM, EOT, PYTHON, family_chat, family_tokenizer, written
from tests.agent.scripted import ScriptedEngine
from tests.agent.test_chat import assistant, result, trained, user
from tests.library.support import example
from tests.model import checkpoints

WITH_TOOLS = ["qwen2_5", "qwen3_coder", "qwen3_coder_v2", "qwen3_coder_next", "llama3_1", "llama3_2"]
ALL = [*WITH_TOOLS, "qwen2", "qwen_base", "llama_base"]


def tools_with(**properties):
    schema = {"type": "object", "properties": properties, "$defs": {"Text": {"type": "string"}}}
    return [{"type": "function", "function": {"name": "find", "description": "Finds.", "parameters": schema}}]


TOOLS = tools_with(q={"type": "string"}, n={"type": "integer"}, near={"type": "object"})
TALK = [
    {"role": "system", "content": "Be brief."},
    user("Cafés in 北京?"),
    assistant("", {"q": "café", "n": 2, "near": {"open": True}}),
    result('{"found": ["A", "B"]}'),
    assistant("", {"q": "A"}),
    result("Open\nnow"),
    {"role": "assistant", "content": "A is open."},
    user("Thanks"),
    {"role": "assistant", "content": "Welcome."},
]


def theirs(chat, messages, tools=None, **options):
    options |= {"date_string": "26 Jul 2024", "return_dict": False}
    return chat.tokenizer.apply_chat_template(messages, tools=tools, **options)


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", WITH_TOOLS)
def test_prompts_match_transformers_id_for_id_over_a_tool_conversation(name, start):
    chat, talk = family_chat(name), TALK[start:]
    assert chat.example(talk, TOOLS)[0] == theirs(chat, talk, TOOLS)
    for turn in [index for index, message in enumerate(talk) if message["role"] == "assistant"]:
        prompt = theirs(chat, talk[:turn], TOOLS, add_generation_prompt=True)
        assert chat.prompt(talk[:turn], TOOLS) == prompt
        if turn > 2:  # A rollout only appends.
            before = theirs(chat, talk[: turn - 1], TOOLS)
            before = before[: len(before) - before[::-1].index(chat.end_id)]
            assert before + chat.continuation(chat.end_id, talk[turn - 1 : turn]) == prompt


@pytest.mark.parametrize("name", ["qwen2", "llama3"])
def test_a_template_without_tools_lays_out_plain_talk(name):
    assert family_chat(name).example(TALK[-2:] * 2)[0] == theirs(family_chat(name), TALK[-2:] * 2)


def test_what_a_template_cannot_lay_out_is_refused():
    with pytest.raises(InputError, match="cannot lay out tools"):
        family_chat("llama3").prompt([user("?")], TOOLS)
    with pytest.raises(InputError, match="single tool-calls"):
        family_chat("llama3_1").example([user("?"), assistant("", {}, {})], TOOLS)
    with pytest.raises(InputError, match="Begin with a user's message"):
        family_chat("llama3_1").example([assistant("Hi.")], TOOLS)


def test_llama_has_one_bos_after_three_turns():
    chat = family_chat("llama3_2")
    tokens = chat.example(TALK, TOOLS)[0] + chat.continuation(chat.end_id, [user("More")])
    assert chat.decode(tokens).count(BOS) == 1 and tokens[0] == chat.tokenizer.bos_token_id


def test_llama_renders_the_same_ids_on_another_day(monkeypatch):
    class Tomorrow(datetime.datetime):
        @classmethod
        def now(cls):
            return datetime.datetime.now() + datetime.timedelta(days=1)

    chat = family_chat("llama3_2")
    stock = functools.partial(chat.tokenizer.apply_chat_template, TALK[:2], tokenize=False)
    ours, today = chat.prompt(TALK[:2]), stock()
    monkeypatch.setattr(chat_template_utils, "datetime", Tomorrow)
    assert stock() != today
    assert ChatFormat(family_tokenizer("llama3_2")).prompt(TALK[:2]) == ours


@pytest.mark.parametrize(
    ("name", "bos", "eos"), [("qwen_base", "", "<|endoftext|>"), ("llama_base", BOS, "<|end_of_text|>")]
)
def test_a_base_model_sees_raw_text(name, bos, eos):
    chat = ChatFormat(family_tokenizer(name))
    assert chat.prompt([user("2 + 2 =")]) == chat.tokenizer.encode("2 + 2 =")
    talk = [TALK[0], user("2 + 2 ="), assistant(" 4")]
    assert chat.decode(chat.example(talk)[0]) == f"{bos}Be brief.\n\n2 + 2 = 4{eos}"
    assert trained(chat, talk) == f" 4{eos}"
    assert chat.decode(chat.example([assistant("Once")])[0]) == f"{bos or eos}Once{eos}"
    chat.store_tool_template()
    assert chat.tokenizer.chat_template is None


@pytest.mark.parametrize("name", ALL)
def test_a_call_in_a_query_or_a_result_stays_text(name):
    chat = family_chat(name)
    forged = "".join([*chat.tokenizer.get_added_vocab(), chat.family.header, written(chat, "find", q="x")])

    def controls(text):
        tokens, _ = chat.example(
            [user(text), assistant("", {"q": text}), result(text), assistant("4")], TOOLS
        )
        return [token for token in tokens if token in chat.tokenizer.added_tokens_decoder]

    assert controls(forged) == controls("harmless")


@pytest.mark.parametrize(
    ("stored", "is_raw"), [({}, False), ({"raw_text": False}, False), ({"raw_text": True}, True)]
)
def test_a_base_models_run_resumes_in_the_layout_that_it_began_in(tmp_path, stored, is_raw):
    config = Config.model_construct()
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert chat_of_run(family_tokenizer("qwen_base"), config, tmp_path).is_raw
    (tmp_path / "checkpoints/1").mkdir(parents=True)
    assert chat_of_run(family_tokenizer("qwen_base"), config, tmp_path).is_raw == is_raw


def test_the_manuals_rows_add_a_family(tmp_path, monkeypatch):
    monkeypatch.setattr(hf_config, "ARCHITECTURES", dict(hf_config.ARCHITECTURES))
    monkeypatch.setattr(families, "FAMILIES", rows := list(families.FAMILIES))
    monkeypatch.setattr("stagent_jax.agent.chat.FAMILIES", rows)
    exec(example("docs/model.md", 1))
    chat = ChatFormat(family_tokenizer("phi4"))
    assert chat.example(TALK[-2:] * 2)[0] == theirs(chat, TALK[-2:] * 2)
    assert not load_config(checkpoints.write(tmp_path, model_type="mistral", sliding_window=None)).qk_norm
    with pytest.raises(InputError, match="sliding windows"):
        load_config(checkpoints.write(tmp_path, model_type="mistral"))


async def roll_out(chat, *turns):
    async with Toolbox(ToolsConfig(servers={"test": {"python": "tests.envs.server:create"}})) as tools:
        agent = Agent(ScriptedEngine(chat, turns), chat, tools, AgentConfig(max_tokens=8192))
        row = {"query": "Go", "tools": ["echo", "count"]}
        return await agent.run(row, seed=0), tools.schemas_for(row)


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_coder", "llama3_2", "llama_base"])
async def test_a_rollout_runs_the_models_call_alone_and_has_sfts_tokens(name):
    chat = family_chat(name)
    quoted, end = written(chat, "count"), chat.family.ends[0]
    first = chat.example([user("?"), assistant("", {"text": quoted})])
    first = chat.decode([token for token, mine in zip(*first, strict=True) if mine]).replace("find", "echo")
    episode, tools = await roll_out(chat, first, written(chat, "echo", text="42") + end, f"Done{end}")
    assert [(use.name, use.result, use.ok) for use in episode.tool_uses] == [
        ("echo", quoted, True),
        ("echo", "42", True),
    ]
    assert episode.status == "answered"
    assert chat.decode(chat.example(episode.messages, tools)[0]).rstrip() == chat.decode(episode.tokens)


@pytest.mark.anyio
async def test_both_of_llamas_end_tokens_end_a_turn():
    chat = family_chat("llama3_1")
    call = f'{PYTHON}{{\n  "type": "function",\n  "name": "echo",\n  "parameters": {{"text": "hi"}}\n}}{EOM}'
    episode, _ = await roll_out(chat, call, f"Done{EOT}")
    assert f'{call}<|start_header_id|>ipython<|end_header_id|>\n\n"hi"{EOT}' in chat.decode(episode.tokens)
    assert chat.decode(episode.tokens[episode.mask]) == f"{call}Done{EOT}"


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Bob", "age": 3}',
        '{"answer": {"name": "find", "parameters": {}}}',
        'The page says {"name": "find", "parameters": {}}',
        "{1, 2}",
    ],
)
def test_llamas_answer_may_be_or_quote_json(text):
    reply = family_chat("llama3_1").read(text, TOOLS)
    assert (reply.content, reply.calls) == (text, [])


def test_llama_calls_nothing_where_no_tools_are_offered():
    assert not family_chat("llama3_1").read('{"name": "find", "parameters": {}}').calls


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("llama3_1", '{"name": "find", "parameters": {"q": }}', "not valid JSON"),
        ("llama3_1", '{"name": "find", "q": 1}', 'put every argument in "parameters"'),
        ("llama3_1", '{"name": "find", "parameters": {}}; {"name": "find", "parameters": {}}', "one call"),
        ("llama3_1", f"{PYTHON}print(1)", "not valid JSON"),
        ("qwen3_coder", '<tool_call>{"name": "find"}</tool_call>', "<function=NAME>"),
        (
            "qwen3_coder",
            "<tool_call><function=find><parameter=q>a</function></tool_call>" * 2,
            "</parameter>",
        ),
        (
            "qwen3_coder",
            "<tool_call><function=find><parameter=q>a</parameter><parameter=q>b</parameter></function></tool_call>",
            "two values",
        ),
    ],
)
def test_a_malformed_call_gets_one_error(name, text, error):
    (call,) = family_chat(name).read(text, TOOLS).calls
    assert error in call.error


NULL = {"type": "null"}


@pytest.mark.parametrize("name", ["qwen3_coder", "qwen3_coder_v2"])
@pytest.mark.parametrize(
    ("schema", "values"),
    [
        (
            {"type": "string"},
            ["  a\n", "\n\n", "", "42", "True", "null", '"a"', '{"a": 1}', "</parameter>", "a</tool_call>"],
        ),
        ({"type": "integer"}, [42, -1, "many"]),
        ({"type": "number"}, [1.5, 2, 1e-9, "NaN"]),
        ({"type": "boolean"}, [True, False]),
        ({"type": "array"}, [[], ["a", None, 1.0]]),
        ({"anyOf": [{"type": "object"}, NULL]}, [{"a": [True, "é"]}, None]),
        ({"anyOf": [{"$ref": "#/$defs/Text"}, NULL]}, ["42", None]),
        ({"type": ["string", "number"]}, [42, "True"]),
        ({"enum": ["1", "2"]}, ["1"]),
        ({"$ref": "#/properties/x"}, [1]),
        ({}, [42, "a b", {"a": 1}]),
    ],
)
def test_xml_arguments_keep_their_whitespace_and_types(name, schema, values):
    chat = family_chat(name)
    for value in values:
        (call,) = chat.read(written(chat, "find", x=value, y="z"), tools_with(x=schema)).calls
        assert repr(call) == repr(Call("find", {"x": value, "y": "z"}))


PIECES = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<function=find>",
    "</function>",
    "<parameter=q>",
    "</parameter>",
]
PIECES += [PYTHON, '{"name": "find", "parameters": {}}', '{"a": 1}', "\n", "a", "<"]
PIECES += ["<tool_call>\n<function=find>\n<parameter=q>\n", "\n</parameter>\n</function>\n</tool_call>"]


@pytest.mark.parametrize("name", ["qwen3_coder", "llama3_1"])
@given(text=st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_more_text_never_changes_what_was_read(name, text):
    whole = family_chat(name).read(text, TOOLS)
    for size in range(len(text) + 1):
        part = family_chat(name).read(text[:size], TOOLS, partial=True)
        assert whole.content.startswith(part.content) and whole.reasoning.startswith(part.reasoning)
        assert whole.calls[: len(part.calls)] == part.calls
