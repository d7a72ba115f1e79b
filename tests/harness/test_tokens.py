"""What is trained of a harness's calls."""

import contextlib
import json

import numpy as np
import openai
import pytest

from stagent_jax import Group, Trajectory
from stagent_jax.data import read_conversations
from stagent_jax.report.episodes import sample
from stagent_jax.rollout import summarize
from stagent_jax.serving.tree import Tree, Turn
from tests.agent import test_families
from tests.agent.family_tokenizers import family_chat
from tests.agent.test_families import TALK, WITH_TOOLS
from tests.harness.support import (
    ASK,
    CALL,
    CHAT,
    HANG,
    TOOLS,
    all_spelled,
    asker,
    client_of,
    run,
    spelled,
    trained,
)

SCRIPTS = f"<think>\nh|e|l|l|o\n</think>\n\n{CALL}", f" So.\n{CALL}", "h|e|l|l|o"


def chat_loop(row, endpoint, stream=False, tidy=lambda message: None):
    client, messages = client_of(endpoint), list(ASK)
    while True:
        request = {"model": endpoint.model, "messages": messages, "tools": TOOLS}
        if stream:
            with client.chat.completions.stream(**request) as events:
                said = events.until_done().current_completion_snapshot.choices[0].message
        else:
            said = client.chat.completions.create(**request).choices[0].message
        messages.append(message := said.model_dump(include={"role", "content", "tool_calls"}))
        if not said.tool_calls:
            return {"reward": 1, "messages": len(messages)}
        tidy(message)
        messages.append({"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "ok"})


def responses_loop(row, endpoint, stream=False, stored=False):
    client, items, last = client_of(endpoint), list(ASK), None
    while True:
        request = {"model": endpoint.model, "input": items, "previous_response_id": last}
        request["tools"] = [{"type": "function", **TOOLS[0]["function"]}]
        response = client.responses.create(**request, stream=stream)
        response = list(response)[-1].response if stream else response
        if (call := response.output[-1]).type != "function_call":
            return 1
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "ok"}
        items, last = ([result], response.id) if stored else ([*items, *response.output, result], None)


@pytest.fixture(scope="module")
def plain():
    return run(chat_loop, *SCRIPTS)


def test_a_conversation_is_one_branch_of_the_sampled_ids(plain):
    assert spelled(SCRIPTS[-1]) != spelled("hello")
    assert trained(plain) == all_spelled(*SCRIPTS) and plain.forks == plain.other_branches == []
    assert (plain.answer, plain.status, plain.score.parts) == ("hello", "answered", {"reward/messages": 6})
    assert [(use.name, use.arguments, use.result) for use in plain.tool_uses] == [
        ("f", {"x": " a "}, "ok")
    ] * 2
    assert plain.messages[1]["reasoning_content"] == "hello"


@pytest.mark.parametrize(
    "harness",
    [
        lambda *given: chat_loop(*given, stream=True),
        responses_loop,
        lambda *given: responses_loop(*given, stream=True),
        lambda *given: responses_loop(*given, stored=True),
    ],
)
def test_a_call_records_the_same_ids_and_logprobs_streamed_or_not_in_either_api(plain, harness):
    ours, theirs = run(harness, *SCRIPTS).record(), plain.record()
    assert ours | {"parts": {}} == theirs | {"parts": {}}


@pytest.mark.parametrize("arguments", ['{"x": " a ", "default": 1}', '{"x": "a"}'])
def test_every_turn_is_trained_on_its_sampled_ids_though_the_harness_tidies_its_calls(arguments):
    def tidy(message):
        message["tool_calls"][0]["function"]["arguments"] = arguments

    episode = run(lambda *given: chat_loop(*given, tidy=tidy), *SCRIPTS)
    assert trained(episode) == all_spelled(*SCRIPTS) and len(episode.forks) == 2
    last = CHAT.decode(episode.tokens[episode.branches()[-1]])
    assert last.count(arguments) == 2 and CHAT.decode(episode.tokens).count("<tools>") == 1


def branching(row, endpoint):
    ask = asker(endpoint)
    history = [*ASK, ask(messages=ASK).choices[0].message]
    for question in ("Left?", "Right?"):
        ask(messages=[*history, {"role": "user", "content": question}])
    ask(messages=[{"role": "system", "content": "Sum up."}, *ASK])
    return 1


@pytest.fixture(scope="module")
def branched():
    return run(branching, "h|e|l|l|o", "L", "R", "S")


def test_a_history_that_forks_or_is_rewritten_gives_branches_that_share_their_prefixes(branched):
    assert trained(branched) == all_spelled("h|e|l|l|o", "L", "R", "S")
    texts = [CHAT.decode(branched.tokens[branch]) for branch in branched.branches()]
    assert [("hello" in text, "Left" in text, "Right" in text) for text in texts] == [
        (True, True, False),
        (True, False, True),
        (False, False, False),
    ]
    assert CHAT.decode(branched.tokens).count("hello") == 1


def test_a_branched_episode_is_stored_reported_and_read_for_sft_with_each_reply_once(branched, tmp_path):
    record = json.loads(json.dumps({"step": 1, "group": 0, "row": {}, **branched.record()}))
    assert Trajectory.of_record(record).record() == branched.record()
    assert summarize([Group({}, [branched])])["sampled_tokens"] == 12

    [shown] = json.loads(sample("train", [record], CHAT.tokenizer.backend_tokenizer, 1).groups[0])["episodes"]
    assert [text for role, text in shown["turns"] if role == "assistant"] == ["hello", "L", "R", "S"]
    forks = [each["fork"] - 1 for each in shown["tokens"] if isinstance(each, dict)]
    assert forks == [parent for _, parent in branched.forks]

    (tmp_path / "episodes.jsonl").write_text(json.dumps(record))
    messages = [m for each in read_conversations(tmp_path / "episodes.jsonl") for m in each["messages"]]
    learnt = [m["content"] for m in messages if m["role"] == "assistant" and m.get("weight") != 0]
    assert sorted(learnt) == ["L", "R", "S", "hello"]


@pytest.mark.parametrize("calls", [[{}, {}], [{"n": 2}]])
def test_two_deliberate_equal_requests_give_two_samples(calls):
    episode = run(lambda _, at: len([asker(at)(messages=ASK, **each) for each in calls]), "ab", "ab")
    assert trained(episode) == all_spelled("ab", "ab") and len(episode.forks) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_timed_out_is_not_trained_beside_its_retry(stream):
    def harness(row, endpoint):
        asker(endpoint)(messages=ASK)
        with pytest.raises(openai.APITimeoutError):
            list(asker(endpoint, timeout=0.5)(messages=ASK, stream=stream))
        asker(endpoint)(messages=ASK, extra_headers={} if stream else {"x-stainless-retry-count": "1"})
        return 1

    assert trained(run(harness, "meant", ("too slow", HANG), "again")) == all_spelled("meant", "again")


def test_a_reply_that_was_lost_on_its_way_is_replaced_by_the_clients_retry():
    def harness(row, endpoint):
        return len(
            [asker(endpoint)(messages=ASK, extra_headers={"x-stainless-retry-count": n}) for n in "01"]
        )

    assert trained(run(harness, "lost", "again")) == spelled("again")


def test_a_stream_that_the_harness_breaks_off_is_trained_as_far_as_it_got():
    def harness(row, endpoint):
        with asker(endpoint)(messages=ASK, stream=True) as stream:
            return any(chunk.choices[0].delta.content == "x" for chunk in stream)

    assert trained(run(harness, ("x", HANG))) == spelled("x")[:-1]


def test_the_model_does_not_read_a_stop_string_that_the_harness_never_saw():
    def harness(row, endpoint):
        said = asker(endpoint)(messages=ASK, stop="STOP").choices[0].message
        return bool(asker(endpoint)(messages=[*ASK, said, *ASK]))

    episode = run(harness, "Go.STOP and on", "Done.")
    assert trained(episode) == CHAT.encode("Go.STOP") + spelled("Done.")
    assert "STOP" not in CHAT.decode(episode.tokens[episode.branches()[-1]])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("limit", "status"), [({"max_tokens": 52}, "length"), ({"max_turns": 2}, "turns")])
def test_past_a_limit_replies_are_empty_and_the_episode_is_scored(limit, status, stream):
    def harness(row, endpoint):
        for number in range(5):
            messages = [{"role": "user", "content": str(number)}]
            answer = asker(endpoint)(messages=messages, max_tokens=10**6, stream=stream)
            assert list(answer)[-1].choices[0].finish_reason if stream else answer.choices[0].finish_reason
        last = client_of(endpoint).responses.create(model=endpoint.model, input="?")
        return -1 if (last.status, last.output_text) == ("incomplete", "") else None

    episode = run(harness, *["0123456789"] * 5, **limit)
    assert (episode.status, episode.score.reward, len(episode.branches())) == (status, -1, 2)
    assert len(episode.tokens) == limit.get("max_tokens", len(episode.tokens))


def test_a_harness_that_never_stops_calling_is_refused_in_the_end():
    def harness(row, endpoint):
        ask = asker(endpoint)
        with contextlib.suppress(openai.BadRequestError):
            while True:
                ask(messages=ASK)
        return 0

    assert trained(run(harness, "a", max_turns=1)) == spelled("a")


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_going_on_from_a_reply_gives_the_prompt_of_each_familys_template(name):
    chat, tools = family_chat(name), test_families.TOOLS
    tokens, mask = chat.example(TALK[:3], tools)
    written = Trajectory(**dict.fromkeys(("tokens", "mask", "logprobs", "versions"), np.array(tokens)[mask]))
    prompt = [0, *tokens[: mask.index(True)]]  # Marked, to show that it is not laid out again.
    tree = Tree([Turn(messages=TALK[:2], tools=tools, reply=TALK[2], prompt=prompt, written=written)])
    for end in (4, 6, 8):
        assert tree.prompt_for(chat, TALK[:end], tools) == [0, *chat.prompt(TALK[:end], tools)]


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("llama3_1", {}),
        ("qwen3_coder", {"type": "string", "minLength": 1}),
        ("qwen2_5", {"type": "array", "uniqueItems": True}),
    ],
)
def test_penalties_and_a_strict_schema_that_cannot_be_enforced_are_ignored(name, x):
    def harness(row, endpoint):
        tools = [{"function": {"name": "f", "strict": True, "parameters": {"properties": {"x": x}}}}]
        return bool(asker(endpoint)(messages=ASK, tools=tools, presence_penalty=1.5))

    assert trained(run(harness, "Hi", chat=family_chat(name))) == spelled("Hi", family_chat(name))


def test_a_harness_that_sends_only_the_latest_reasoning_stays_on_one_branch():
    def harness(row, endpoint):
        history = list(ASK)
        for _ in range(3):
            said = asker(endpoint)(messages=history).choices[0].message.model_dump()
            history = [*(each | {"reasoning_content": None} for each in history), said, *ASK]
        return 1

    scripts, chat = [f"<think>\nHm {n}\n</think>\n\nSo {n}" for n in range(3)], family_chat("qwen3")
    episode = run(harness, *scripts, chat=chat)
    assert (episode.forks, trained(episode)) == ([], all_spelled(*scripts, chat=chat))
