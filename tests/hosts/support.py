"""Runs a command as processes on loopback, with a tiny policy that calls a tool in about half its turns."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from stagent_jax import save_pretrained
from stagent_jax.agent.tokenizer import train_tokenizer
from stagent_jax.model import ModelConfig, Transformer
from tests.preemption import support as tiny
from tests.support import weights

ROOT, LIMIT_SECONDS = Path(__file__).parents[2], 400
CALL = '{"name": "wait", "arguments": {}}'
CONFIG = """
    config.model.update(path="policy", tokenizer="")
    config.model.architecture = None
    config.tools.servers = {"slow": {"python": "tests.hosts.support:slow_tool"}}
    config.agent.update(max_tokens=128, max_turn_tokens=4, max_turns=2)
    config.agent.prompt.tools = "names"
    config.engine.update(slots=16, halvings=0)
    config.rollout.update(queries=3, replace_flat=0)
    config.batch.update(minibatches=1, length_step=128)
    config.eval.queries = 3
    return config
"""


def slow_tool():
    import fastmcp

    server, calls = fastmcp.FastMCP(), Path(f"calls-{os.environ['HOST']}").open("a")  # noqa: SIM115

    @server.tool
    async def wait() -> str:
        print(end=".", file=calls, flush=True)
        await asyncio.sleep(float(os.environ["TOOL_SECONDS"]))
        return "ok"

    return server


def write_files(folder):
    tiny.write_files(folder)
    (folder / "tiny.py").write_text(tiny.CONFIG.replace("\n    return config\n", CONFIG))
    tokenizer = train_tokenizer([], 272)
    tokenizer.add_tokens([CALL])
    shapes = {"width": 8, "num_layers": 1, "num_heads": 2, "num_kv_heads": 1, "head_dim": 4, "mlp_width": 8}
    config = ModelConfig(vocab_size=272, rope_theta=1e4, max_positions=128, **shapes)
    successors = {  # Beside the noise, the next token follows from the last alone.
        "": ["<|im_end|>", *"19Az"],
        "\n": ["<tool_call>", "5"],
        "<tool_call>": [CALL],
        CALL: ["</tool_call>"],
        "</tool_call>": ["<|im_end|>"],
    }
    embedding, head = (np.zeros((272, 8), np.float32) for _ in range(2))
    for kind, (token, following) in enumerate(successors.items()):
        embedding[tokenizer.encode(token) or slice(None)] = 20 * np.eye(8)[kind]
        head[tokenizer.encode("".join(following)), kind] = 5
    params = weights(config) | {"embedding": embedding, "head": head}
    save_pretrained(Transformer(config), params, folder / "policy", tokenizer=tokenizer)


class Host(subprocess.Popen):
    def __init__(self, command, folder, index, devices, tool_seconds, cwd=None):
        self._files = [folder / f"{stream}-{index}" for stream in ("stdout", "stderr")]
        env = os.environ | {"HOST": str(index), "TOOL_SECONDS": str(tool_seconds), "JAX_PLATFORMS": "cpu"}
        env |= {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(ROOT)}
        env |= {"XDG_CACHE_HOME": str(folder / "cache"), "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        with self._files[0].open("w") as out, self._files[1].open("w") as errors:
            super().__init__(command, cwd=cwd or folder, env=env, stdout=out, stderr=errors)

    @property
    def printed(self):
        """Without the lines of JAX's CPU collectives."""
        lines = self._files[0].read_text().splitlines()
        return "\n".join(line for line in lines if line and "Gloo" not in line and "peer ranks" not in line)

    @property
    def complaints(self):
        return self._files[1].read_text()

    def ends(self, status=0, saying=""):
        assert self.wait(LIMIT_SECONDS) == status and "Traceback" not in self.complaints, self.complaints[
            -4000:
        ]
        if saying:
            assert self.complaints.count(saying) == 1 and saying in self.complaints.splitlines()[-1], (
                self.complaints
            )


@contextlib.contextmanager
def started(folder, *commands, tool_seconds=(0, 0.3), deadline=120, cwds=(None, None), count=2):
    """One host for each command. If there is only one of a `count` of 1, it has all four devices."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--host_count={count}"]
    with contextlib.ExitStack() as stack:
        hosts = []
        for index, command in enumerate(commands):
            own = [*command, *flags, f"--host_index={index}", f"--host_deadline={deadline}"]
            hosts.append(
                stack.enter_context(Host(own, folder, index, 4 // count, tool_seconds[index], cwds[index]))
            )
            stack.callback(hosts[-1].kill)
        yield hosts


def run(folder, command, count=2, **options):
    with started(folder, *[command] * count, count=count, **options) as hosts:
        for host in hosts:
            host.ends()
    return hosts


def wait_until(condition, hosts):
    limit = time.monotonic() + LIMIT_SECONDS
    while not condition():
        assert time.monotonic() < limit and all(host.poll() is None for host in hosts), hosts[0].complaints
        time.sleep(0.02)


def in_store(command):
    """The same command, with `gs://` sent to the folder `store`."""
    return [sys.executable, "-m", "tests.hosts.in_store", *command[2:]]
