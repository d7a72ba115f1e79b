"""The server's tokens a second with 16 clients, against one. Each client sends its next request at once."""

import asyncio
import contextlib
import dataclasses
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import openai

from experiments.bench.harness import Harness
from experiments.bench.results import Result, Target
from experiments.bench.synthetic import SEED
from experiments.config import load_config
from stagent_jax.errors import RunError
from tools_env.tasks import generate_tasks

_CLIENTS = 16


@dataclasses.dataclass(frozen=True)
class Workload:
    label: str
    model: str
    requests: int
    """How many each client sends in a round."""
    tools: bool
    """Whether the model is asked to solve each query, or to write at length about it."""
    rounds: int = 3


SMOLLM = Workload("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct", requests=1, tools=False)
DEMO = Workload("the demo model", SEED, requests=12, tools=True)


def run(harness: Harness) -> list[Result]:
    results = []
    for work in [dataclasses.replace(DEMO, requests=1, rounds=1)] if harness.small else [SMOLLM, DEMO]:
        one, many = harness.ours(measure, work)
        name, target = f"Serving {work.label} to {_CLIENTS} clients", Target("ratio", ">=", 3)
        results.append(Result(name, "tok/s", many, one, "one client", target=target))
    return results


async def measure(work: Workload) -> tuple[float, float]:
    """Returns the median rates with one client and with all. No prompt is sent twice."""
    families = load_config("demo").data.model_dump()["families"]
    count = 2 * _CLIENTS + (1 + _CLIENTS) * work.requests * work.rounds
    rows = iter(generate_tasks("train", count, 0, families=families, languages=["en"]))
    seeds = itertools.count()

    async def ask() -> int:
        row = next(rows)
        query = row["query"] if work.tools else f"{row['query']} Write a long story about this."
        tools: Any = [{"type": "function", "function": {"name": name}} for name in row["tools"] if work.tools]
        messages: Any = [{"role": "user", "content": query}]
        answer = await client.chat.completions.create(
            model=work.model, messages=messages, tools=tools, max_tokens=64, seed=next(seeds)
        )
        return answer.usage.completion_tokens if answer.usage else 0

    async def one_client(requests: int) -> int:
        return sum([await ask() for _ in range(requests)])

    async def rate(clients: int, requests: int = work.requests) -> float:
        start = time.perf_counter()
        tokens = await asyncio.gather(*(one_client(requests) for _ in range(clients)))
        return sum(tokens) / (time.perf_counter() - start)

    with started(f"--model={work.model}") as (_, url):
        async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
            for clients in (1, 2, 4, 8, _CLIENTS):  # Compiles each shape.
                await rate(clients, 1)
            rates = [(await rate(1), await rate(_CLIENTS)) for _ in range(work.rounds)]
    one, many = map(statistics.median, zip(*rates, strict=True))
    return one, many


@contextlib.contextmanager
def started(*flags: str, **options: Any) -> Iterator[tuple[subprocess.Popen, str]]:
    """Starts the server on a free port, and yields its process and URL. The options are `Popen`'s."""
    command = [sys.executable, "-m", "experiments.serve", "--port=0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            if not (server.stdout and (line := server.stdout.readline())):
                raise RunError("The server did not start.")
            yield server, line.split()[-1]
        finally:
            server.terminate()
