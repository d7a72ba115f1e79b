"""tests/slow/test_load.py has the cases that need runs of their own."""


def test_the_demos_seed_comes_with_the_demos_config(demo):
    assert demo.config.agent.prompt.tools == "names"
    assert demo.chat.end_id in demo.model.config.stop_ids and demo.model.valid_vocab == len(
        demo.chat.tokenizer
    )
