"""The `serve` command on SmolLM2-135M-Instruct: the tests of each feature, and a few of its own."""

import os

import openai
import pytest

from experiments.bench.serving import started
from tests.serving.support import KEY, joined, wait_until_idle
from tests.serving.test_features import *  # noqa: F403
from tests.serving.test_features import first, function


@pytest.fixture(scope="module")
def url():
    env = os.environ | {"STAGENT_API_KEY": KEY, "JAX_NUM_CPU_DEVICES": "1"}
    with started("--model=HuggingFaceTB/SmolLM2-135M-Instruct", "--name=agent", env=env) as (_, url):
        yield url


def user(text):
    return [{"role": "user", "content": text}]


def test_it_answers_a_question_and_stops_by_itself(ask):
    answer = first(ask(messages=user("What is the capital of France?"), temperature=0, max_tokens=400))
    assert "Paris" in answer["content"] and answer["finish"] == "stop"


def test_characters_of_several_tokens_stream_whole(client):
    options = {"model": "agent", "prompt": "北京🙂 " * 4, "temperature": 0, "max_tokens": 24, "logprobs": 0}
    whole = client.completions.create(**options).choices[0]
    pieces = [each.choices[0].text for each in client.completions.create(**options, stream=True)]
    assert "".join(pieces) == whole.text and "北京🙂" in whole.text and "\ufffd" not in whole.text[:-1]
    assert any(token.startswith("\\x") for token in whole.logprobs.tokens)


def test_strict_is_refused_where_no_one_token_opens_a_call(ask):
    with pytest.raises(openai.BadRequestError, match=r"tools\[0\].function.strict"):
        ask(tools=function(strict=True))


def test_a_client_that_leaves_frees_its_slot(ask, url):
    story = {"messages": user("Count from 1 to 3000."), "max_tokens": 8000, "stream": True}
    with ask(**story) as stream:
        assert joined([next(stream).to_dict()])[0]["finish"] is None
    wait_until_idle(url)
