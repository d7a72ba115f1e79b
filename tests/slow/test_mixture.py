import functools

import openai

import stagent_jax
from stagent_jax.envs import reasoning_gym
from stagent_jax.storage.logs import read_episodes
from tests.library.support import same_weights, small_config, write_task


def harness(row, endpoint):
    assert row.keys() == {"id", "word"}
    with openai.OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        reply = client.chat.completions.create(
            model=endpoint.model, messages=[{"role": "user", "content": row["word"]}]
        )
    return sum((reply.choices[0].message.content or "").encode()) % 5


def test_a_harness_and_a_standard_environment_train_in_one_run_which_resumes_exactly(tmp_path):
    write_task(tmp_path)
    config = small_config(tmp_path, "", steps=2, **{"data.queries": "", "eval.queries": 1})
    config.rollout.replace_flat = 0
    config.datasets = {
        "agent": {"data": {"queries": [{"word": word} for word in "abcdef"]}, "env": {"harness": harness}},
        "gym": {
            "data": {"queries": reasoning_gym.rows("chain_sum", size=10, max_terms=2)},
            "env": {"factory": functools.partial(reasoning_gym.ReasoningGym, system="")},
        },
    }
    last = stagent_jax.train(config, tmp_path / "whole")
    assert last["eval/dataset/agent/unscored"] == last["eval/dataset/gym/unscored"] == 0
    episodes = read_episodes(tmp_path / "whole", "train", 2)
    assert {each["row"]["_dataset"] for each in episodes if any(each["mask"])} == {"agent", "gym"}
    for config.steps in (1, 2):
        stagent_jax.train(config, tmp_path / "parts")
    assert same_weights(tmp_path / "whole", tmp_path / "parts")
