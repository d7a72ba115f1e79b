"""Many calls to one endpoint, and the JSON object that an LLM's reply ends with."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence

import pydantic
import tqdm

from stagent_jax.llm import Endpoint
from stagent_jax.llm.wire import Message


async def call_each[T, R](
    endpoint: Endpoint, call: Callable[[T], Awaitable[R]], items: Sequence[T]
) -> list[R]:
    """Maps `call` over the items, with a bounded number in flight. The first error cancels the rest."""
    results: dict[int, R] = {}
    waiting = enumerate(items)

    async def work() -> None:
        for index, item in waiting:
            results[index] = await call(item)
            bar.update()

    with tqdm.tqdm(desc=endpoint.name, total=len(items), leave=False, disable=None) as bar:
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(2 * endpoint.config.concurrency, len(items))):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return [results[index] for index in range(len(items))]


def read_reply[M: pydantic.BaseModel](reply: Message, form: type[M]) -> M:
    """Validates the last JSON object in a reply, which may follow prose or stand in a code fence."""
    if reply.get("cut"):
        raise ValueError("it ran out of tokens (annotator.max_tokens)")
    text, offset, found = reply["content"], 0, None
    while (start := text.find("{", offset)) >= 0:
        try:
            found, offset = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            offset = start + 1
    try:
        return form.model_validate(found)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"its {'.'.join(map(str, first['loc'])) or 'JSON'}: {first['msg']}") from None
