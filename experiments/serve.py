"""Serves a model behind OpenAI's API. docs/serving.md lists the parameters.

python -m experiments.serve --model=PATH [--port=8000]
"""

import asyncio
import ipaddress
import os
import re
import signal
import socket
import sys

from absl import flags, logging

from experiments.common import cli, model_flags, process
from stagent_jax import serving
from stagent_jax.envs.prompt import PromptConfig
from stagent_jax.errors import InputError
from stagent_jax.hosts import on_device
from stagent_jax.runs.load import Loaded
from stagent_jax.storage.checkpoints import checksum

_KEY_VARIABLE = "STAGENT_API_KEY"

_HOST = flags.DEFINE_string(
    "host", "127.0.0.1", "The address to listen on; 0.0.0.0 is all of this machine's."
)
_PORT = flags.DEFINE_integer("port", 8000, "0 takes any that is free.")
_NAME = flags.DEFINE_string(
    "name", None, "What clients must give as `model`; by default the text of --model."
)
_API_KEY = flags.DEFINE_string(
    "api_key", None, f"A key that clients must send. Other users can see a flag, so prefer ${_KEY_VARIABLE}."
)
_SLOTS = flags.DEFINE_integer("slots", 16, "Replies that are decoded together.", lower_bound=1)
_QUEUE = flags.DEFINE_integer(
    "queue", 256, "Replies that may wait for a slot. More get a 429.", lower_bound=0
)
_CACHE_TOKENS = flags.DEFINE_integer(
    "cache_tokens", None, "Tokens of KV; by default 1,024 a slot, and at least --context.", lower_bound=1
)
_TOOL_LIST = flags.DEFINE_enum(
    "tool_list",
    None,
    ["schemas", "names"],
    "How the prompt lists tools; by default as in the run, or schemas.",
)


def main() -> None:
    key = _key()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # While the model loads.
    with serving.listen(_HOST.value, _PORT.value) as listener:
        asyncio.run(_serve(model_flags.load_model(), listener, key))


async def _serve(loaded: Loaded, listener: socket.socket, key: str) -> None:
    listing = _TOOL_LIST.value or (loaded.config.agent.prompt if loaded.config else PromptConfig()).tools
    root = f"checksum-{await on_device(lambda: int(checksum(loaded.params))):08x}"
    async with model_flags.make_engine(
        loaded, slots=_SLOTS.value, cache_tokens=_CACHE_TOKENS.value
    ) as engine:
        service = serving.Service(
            engine,
            loaded.chat,
            name=_NAME.value or str(model_flags.MODEL.value),
            root=root,
            prompt=PromptConfig.model_validate({"tools": listing}),
            most_choices=_SLOTS.value + _QUEUE.value,
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, service.closing.set)
        host, port, *_ = listener.getsockname()
        if not (key or ipaddress.ip_address(host).is_loopback):
            logging.warning("Anyone who reaches %s can use the model. Set $%s.", host, _KEY_VARIABLE)
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
        print(
            f"Serving {loaded.origin} as {service.name!r}, for {engine.capacity} tokens, at {url}", flush=True
        )
        await serving.serve(service, listener, api_key=key)


def _key() -> str:
    """The API key, or "" for none. An empty value is refused, as it is likely a script's unset variable."""
    key = os.environ.get(_KEY_VARIABLE) if _API_KEY.value is None else _API_KEY.value
    if key is not None and not re.fullmatch("[!-~]+", key.strip()):
        where = f"${_KEY_VARIABLE}" if _API_KEY.value is None else "--api_key"
        raise InputError(
            f"{where} is empty, or not printable ASCII without spaces. Correct it, or remove it."
        )
    return (key or "").strip()


if __name__ == "__main__":
    process.set_up()
    own = ["host", "port", "name", "api_key", "context", "slots", "queue", "cache_tokens", "tool_list"]
    try:
        cli.with_flags(main, __doc__, [*model_flags.NAMES, *own])
    except KeyboardInterrupt:
        sys.exit()
