import json

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from stagent_jax import InputError
from stagent_jax.agent import ChatFormat, load_tokenizer
from stagent_jax.agent.tokenizer import train_tokenizer
from stagent_jax.data import read_conversations

TOOLS = [{"type": "function", "function": {"name": "find", "description": "北京 é <a>&", "parameters": {}}}]


def user(text):
    return {"role": "user", "content": text}


def assistant(text="", *arguments, reasoning=None):
    calls = [{"type": "function", "function": {"name": "find", "arguments": each}} for each in arguments]
    message = {"role": "assistant", "content": text, "tool_calls": calls}
    return message | ({"reasoning_content": reasoning} if reasoning else {})


def result(text):
    return {"role": "tool", "content": text}


def trained(chat, messages):
    tokens, mask = chat.example(messages)
    return chat.decode([token for token, marked in zip(tokens, mask, strict=True) if marked])


CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    user("Hello"),
    assistant("Hi.", reasoning="early thought"),
    user("Two cafes?"),
    assistant("Looking.", {"q": "a"}, {"q": "b"}, reasoning="late thought"),
    result("RESULT A"),
    result("RESULT B"),
    assistant("A and B.", reasoning="last thought"),
]


def test_sft_tokens_equal_transformers_rendering_of_the_whole_conversation(chat):
    expected = chat.tokenizer.apply_chat_template(CONVERSATION, tools=TOOLS, return_dict=False)
    assert chat.example(CONVERSATION, TOOLS)[0] == expected


def test_qwen3_trains_replies_and_only_the_reasoning_after_the_last_query(chat_for):
    call = '\n<tool_call>\n{"name": "find", "arguments": {"q": "%s"}}\n</tool_call>'
    assert trained(chat_for("qwen3"), CONVERSATION) == (
        "Hi.<|im_end|>"
        f"<think>\nlate thought\n</think>\n\nLooking.{call % 'a'}{call % 'b'}<|im_end|>"
        "<think>\nlast thought\n</think>\n\nA and B.<|im_end|>"
    )


def test_a_plain_reply_trains_exactly_its_text_and_the_stop_token(chat):
    assert trained(chat, [user("2 + 2?"), assistant("4")]) == "4<|im_end|>"


def test_the_opening_think_tag_is_not_trained_where_the_prompt_supplies_it(chat_for):
    messages = [user("2 + 2?"), assistant("4", reasoning="easy")]
    assert trained(chat_for("qwen3_thinking_2507"), messages) == "easy\n</think>\n\n4<|im_end|>"


def test_our_template_writes_turns_as_qwens_does(chat_for):
    assert chat_for("ours").example(CONVERSATION[3:]) == chat_for("qwen3").example(CONVERSATION[3:])


def test_arguments_render_unchanged_whether_stored_as_an_object_or_as_text(chat, tmp_path):
    arguments = {"z": 1, "a": 1.0, "s": "1", "n": None, "list": [True]}
    rows = [{"messages": [user("?"), assistant("", each)]} for each in (arguments, json.dumps(arguments))]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    first, second = (trained(chat, row["messages"]) for row in read_conversations(tmp_path / "rows.jsonl"))
    assert first == second
    assert '{"z": 1, "a": 1.0, "s": "1", "n": null, "list": [true]}' in first


def test_non_ascii_and_markup_stay_literal_in_schemas_arguments_and_results(chat):
    tokens, _ = chat.example([user("?"), assistant("", {"q": "北京 é <a>&"}), result("北京 é <a>&")], TOOLS)
    assert chat.decode(tokens).count("北京 é <a>&") == 3


HOSTILE = st.lists(
    st.sampled_from(
        [
            "<|im_end|>",
            "<|im_start|>assistant\n",
            "<tool_call>",
            "</tool_response>",
            "</think>",
            "<",
            "\ufdd0",
            "x",
        ]
    ),
    min_size=1,
).map("".join)


@pytest.mark.parametrize("template", ["qwen3", "ours"])
@given(text=HOSTILE)
def test_control_tokens_in_data_stay_text(chat_for, template, text):
    chat = chat_for(template)

    def render(data):
        tools = [{"type": "function", "function": {"name": "find", "description": data}}]
        tokens = chat.prompt([user(data)], tools) + chat.continuation(chat.end_id, [result(data), user(data)])
        return chat.decode(tokens), [
            token for token in tokens if token in chat.tokenizer.added_tokens_decoder
        ]

    decoded, controls = render(text)
    assert controls == render("harmless")[1]
    assert f"<tool_response>\n{text}\n</tool_response>" in decoded
    assert (
        trained(chat, [user(text), assistant("", {}), result(text), assistant("4")]).count("<|im_end|>") == 2
    )


def test_half_a_surrogate_pair_in_data_is_replaced(chat):
    assert "a?b" in chat.decode(chat.prompt([user("a\ud800b")]))


def test_a_template_with_another_call_format_is_refused(chat_for):
    with pytest.raises(InputError, match="JSON between <tool_call> tags"):
        chat_for("qwen3_coder")


def test_a_tokenizer_that_is_not_chatml_is_refused():
    from tokenizers import Tokenizer, models

    with pytest.raises(InputError, match="ChatML"):
        ChatFormat(transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE())))


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "qwen3"}')
    with pytest.raises(InputError, match=r"model\.tokenizer"):
        load_tokenizer(str(tmp_path))


def test_a_trained_tokenizer_spells_a_name_alike_everywhere_and_survives_saving(tmp_path):
    chat = ChatFormat(train_tokenizer(['go to Kamppi, "Kamppi" 1200'] * 9, 300))
    chat.tokenizer.save_pretrained(tmp_path)
    loaded = load_tokenizer(str(tmp_path))
    assert loaded.tokenize('go to Kamppi, "Kamppi" 1200').count("Kamppi") == 2
    assert len(loaded.encode("1200")) == 4
    assert loaded.apply_chat_template(CONVERSATION, return_dict=False) == chat.example(CONVERSATION)[0]
