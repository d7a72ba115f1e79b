import contextlib
import json

from stagent_jax.sampling import Completion

END = "<|im_end|>"


class ScriptedEngine:
    """Stands in for the sampler: says the given turns, each as text or as ids, and keeps the prompts."""

    def __init__(self, chat, turns):
        self.turns = [
            chat.tokenizer.encode(turn, add_special_tokens=False) if isinstance(turn, str) else turn
            for turn in turns
        ]
        self.stop_ids = [*chat.end_ids, chat.tokenizer.convert_tokens_to_ids("<|endoftext|>")]
        self.prompts = []

    @contextlib.contextmanager
    def session(self, seed, temperature):
        yield self

    async def generate(self, tokens, max_tokens):
        drawn = self.turns[len(self.prompts)][:max_tokens]
        self.prompts.append(list(tokens))
        return Completion(drawn, [-1.0] * len(drawn), [7] * len(drawn), drawn[-1] in self.stop_ids)


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
