import copy
import functools
import json

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from stagent_jax import InputError
from stagent_jax.agent import ChatFormat, load_tokenizer
from stagent_jax.agent.tokenizer import train_tokenizer
from stagent_jax.data import read_conversations
from tests.agent.conftest import shipped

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


def test_a_single_turn_has_the_tokens_of_transformers_rendering(chat):
    messages = [user("2 + 2?"), assistant("4")]
    rendered = chat.tokenizer.apply_chat_template(messages, tools=TOOLS, tokenize=False)
    assert chat.decode(chat.example(messages, TOOLS)[0]) == rendered


@pytest.mark.parametrize("template", ["qwen3", "qwen3_instruct_2507", "qwen2_5", "smollm2", "ours"])
def test_every_turns_reasoning_is_trained_unless_thinking_is_off(chat_for, template):
    call = '\n<tool_call>\n{"name": "find", "arguments": {"q": "%s"}}\n</tool_call>'
    said = ["Hi.<|im_end|>", f"Looking.{call % 'a'}{call % 'b'}<|im_end|>", "A and B.<|im_end|>"]
    thoughts = [f"<think>\n{when} thought\n</think>\n\n" for when in ("early", "late", "last")]
    assert trained(chat_for(template), CONVERSATION) == "".join(map(str.__add__, thoughts, said))
    assert trained(chat_for(template, False), CONVERSATION) == "".join(said)


def test_a_turn_of_weight_0_is_context_alone(chat):
    messages = [user("Where?"), assistant("The moon."), user("Look again."), assistant("Oslo.")]
    masked = [messages[0], messages[1] | {"weight": 0}, *messages[2:]]
    assert chat.example(masked)[0] == chat.example(messages)[0]
    assert trained(chat, masked) == trained(chat, messages[2:])


def test_the_assistant_may_speak_first(chat_for):
    chat, messages = chat_for("smollm2"), [assistant("Welcome."), user("Hi"), assistant("Yes?")]
    assert chat.example(messages)[0] == chat.tokenizer.apply_chat_template(messages, return_dict=False)
    assert trained(chat, messages) == "Welcome.<|im_end|>Yes?<|im_end|>"


@pytest.mark.parametrize("template", ["smollm2", "qwen2"])
def test_a_template_without_tools_is_replaced_only_where_there_are_some(chat_for, template):
    chat, ours, question = ChatFormat(copy.copy(chat_for(template).tokenizer)), chat_for("ours"), [user("Hi")]
    assert chat.tokenizer.chat_template == shipped("trl", f"trl/chat_templates/{template}.jinja").read_text(
        "utf-8"
    )
    own = chat.tokenizer.apply_chat_template(question, add_generation_prompt=True, return_dict=False)
    assert chat.prompt(question) == own != ours.prompt(question)
    assert chat.prompt(question, TOOLS) == ours.prompt(question, TOOLS)

    chat.store_tool_template()
    exported = functools.partial(
        chat.tokenizer.apply_chat_template, add_generation_prompt=True, return_dict=False
    )
    assert exported(question) == own
    assert exported(question, tools=TOOLS) == ours.prompt(question, TOOLS)
    assert exported(CONVERSATION) == ours.prompt(CONVERSATION)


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


@pytest.mark.parametrize("template", ["phi4", "gemma3", "llama3_1", "lfm2_2_5_v2", "deepseek_r1_distill"])
def test_a_template_of_another_family_or_vocabulary_is_refused(chat_for, template):
    with pytest.raises(InputError, match=r"does not put turns between .* Qwen3-Coder; Llama 3"):
        chat_for(template)


def test_a_tokenizer_that_cannot_end_a_reply_is_refused():
    from tokenizers import Tokenizer, models

    with pytest.raises(InputError, match="eos_token"):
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
