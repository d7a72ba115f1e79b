"""A BERT sentence encoder with mean pooling, as sentence-transformers saves it. For inference only."""

import collections
import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import tokenizers
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from stagent_jax.errors import InputError, describe
from stagent_jax.model.hf_source import CONFIG, Source, read_json

type Params = dict[str, Any]

MAX_TOKENS = 128
"""A text is cut to this many tokens, or to the checkpoint's own limit if that is lower."""

_TEXTS_IN_A_ROW = 32
_ROWS_ON_CPU, _ROWS_ON_ACCELERATOR = 8, 256
_CHARACTERS_PER_TOKEN = 32  # No token is longer, so a huge text need not be tokenized whole.
_ARCHITECTURE = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
_LAYER = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}


class SentenceEncoder:
    """Turns texts into unit vectors, on all local devices.

    Short texts are packed side by side into rows of one length, and attend only to themselves. So almost
    nothing is spent on padding, and one program is compiled whatever their lengths.
    """

    def __init__(self, path_or_hub_id: str | os.PathLike[str]) -> None:
        source = Source(path_or_hub_id)
        config = read_config(source)
        try:
            params = _read_params(source, config["num_hidden_layers"])
            self._tokenizer = tokenizers.Tokenizer.from_file(str(source.require("tokenizer.json")))
            heads, epsilon = config["num_attention_heads"], config["layer_norm_eps"]
        except InputError:
            raise
        except Exception as error:  # The Rust libraries raise a bare Exception.
            raise InputError(
                f"{source.name} is not a whole BERT checkpoint ({describe(error)}). Download it again."
            ) from error
        self._length = min(MAX_TOKENS, len(params["positions"]), config.get("max_seq_length") or MAX_TOKENS)
        self._width = params["words"].shape[1]
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._length)

        devices = jax.local_devices()
        mesh = Mesh(np.array(devices), ("rows",))
        self._rows = len(devices) * (_ROWS_ON_CPU if devices[0].platform == "cpu" else _ROWS_ON_ACCELERATOR)
        self._params = jax.device_put(params, NamedSharding(mesh, PartitionSpec()))
        self._by_row = NamedSharding(mesh, PartitionSpec("rows"))
        self._encode = functools.partial(_encode, heads=heads, epsilon=epsilon)

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "texts width"]:
        cut = [text[: self._length * _CHARACTERS_PER_TOKEN] for text in texts]
        tokens = [encoding.ids for encoding in self._tokenizer.encode_batch_fast(cut)]
        rows = list(_pack([len(ids) for ids in tokens], self._length))
        vectors = np.empty((len(texts), self._width), np.float32)
        running = collections.deque[tuple[np.ndarray, Array]]()
        for start in range(0, len(rows), self._rows):
            inputs, owners = self._lay_out(rows[start : start + self._rows], tokens)
            running.append((owners, self._encode(self._params, *jax.device_put(inputs, self._by_row))))
            # The devices work on one batch while the next is laid out.
            is_last = start + self._rows >= len(rows)
            while len(running) > (0 if is_last else 1):
                owners, pooled = running.popleft()
                vectors[owners[owners >= 0]] = np.asarray(pooled)[owners >= 0]
        return vectors

    def _lay_out(self, rows: list[list[int]], tokens: list[list[int]]) -> tuple[tuple, np.ndarray]:
        """`_encode`'s inputs, and the index of the text in each slot of each row, or -1."""
        ids, positions, slots = np.zeros((3, self._rows, self._length), np.int32)
        owners = np.full((self._rows, _TEXTS_IN_A_ROW), -1)
        slots[:] = -1  # Padding belongs to no text.
        for row, texts in enumerate(rows):
            owners[row, : len(texts)], end = texts, 0
            for slot, text in enumerate(texts):
                length = len(tokens[text])
                span = row, slice(end, end + length)
                ids[span], positions[span], slots[span] = tokens[text], range(length), slot
                end += length
        return (ids, positions, slots), owners


def _pack(lengths: Sequence[int], room: int) -> Iterator[list[int]]:
    """Packs texts into rows, each filled with the longest that still fit, and yields their indices."""
    waiting: list[list[int]] = [[] for _ in range(room + 1)]
    for index, length in enumerate(lengths):
        waiting[length].append(index)
    while any(waiting):
        row, free = list[int](), room
        for length in range(room, -1, -1):
            while waiting[length] and length <= free and len(row) < _TEXTS_IN_A_ROW:
                row.append(waiting[length].pop())
                free -= length
        yield row


@functools.partial(jax.jit, static_argnames=("heads", "epsilon"))
def _encode(
    params: Params,
    ids: Int[Array, "rows length"],
    positions: Int[Array, "rows length"],
    slots: Int[Array, "rows length"],
    *,
    heads: int,
    epsilon: float,
) -> Float[Array, "rows slots width"]:
    def dense(x: Array, layer: Params) -> Array:
        return x @ layer["weight"] + layer["bias"]

    def norm(x: Array, layer: Params) -> Array:
        x = jax.nn.standardize(x, epsilon=epsilon, algorithm="stable")  # type: ignore[call-arg]
        return x * layer["weight"] + layer["bias"]

    def block(x: Array, layer: Params) -> tuple[Array, None]:
        q, k, v = (dense(x, layer[name]).reshape(*ids.shape, heads, -1) for name in ("query", "key", "value"))
        mixed = jax.nn.dot_product_attention(q, k, v, mask=same_text).reshape(x.shape)
        x = norm(x + dense(mixed, layer["mix"]), layer["mix_norm"])
        hidden = jax.nn.gelu(dense(x, layer["up"]), approximate=False)
        return norm(x + dense(hidden, layer["down"]), layer["down_norm"]), None

    same_text = slots[:, None, :, None] == slots[:, None, None, :]
    x = norm(params["words"][ids] + params["positions"][positions] + params["type"], params["norm"])
    x, _ = jax.lax.scan(block, x, params["layers"])
    sums = jnp.einsum("rls,rlw->rsw", jax.nn.one_hot(slots, _TEXTS_IN_A_ROW), x)
    return sums / jnp.maximum(jnp.linalg.norm(sums, axis=-1, keepdims=True), 1e-12)


def read_config(source: Source) -> dict[str, Any]:
    """Reads the config without fetching weights, and refuses a model that this would compute wrongly."""
    config = read_json(source.require(CONFIG))
    remedy = "Give a BERT model with mean pooling, or serve this one behind an embeddings endpoint."
    for field, value in _ARCHITECTURE.items():
        if config.get(field, value) != value:
            raise InputError(f"{source.name} has {field} = {config[field]!r}. {remedy}")
    pooling = read_json(file) if (file := source.find("1_Pooling/config.json")) else {}
    modes = [value if name == "pooling_mode" else name for name, value in pooling.items() if value]
    if other := [mode for mode in modes if re.search("cls|max|last|weighted", str(mode))]:
        raise InputError(f"{source.name} pools by {other[0]}. {remedy}")
    if (file := source.find("modules.json")) and b"Dense" in file.read_bytes():
        raise InputError(f"{source.name} has a dense layer after its pooling. {remedy}")
    return config | (read_json(file) if (file := source.find("sentence_bert_config.json")) else {})


def _read_params(source: Source, layers: int) -> Params:
    tensors: dict[str, np.ndarray] = {}
    for path in source.weight_files():
        with safetensors.safe_open(path, "numpy") as file:
            tensors |= {name.removeprefix("bert."): file.get_tensor(name) for name in file.keys()}  # noqa: SIM118

    def table(name: str) -> np.ndarray:
        return np.asarray(tensors[f"embeddings.{name}"], np.float32)

    def stacked(name: str) -> np.ndarray:
        return np.stack([tensors[f"encoder.layer.{n}.{name}"].T for n in range(layers)], dtype=np.float32)

    kinds = ("weight", "bias")
    return {
        "words": table("word_embeddings.weight"),
        "positions": table("position_embeddings.weight"),
        "type": table("token_type_embeddings.weight")[0],
        "norm": {kind: table(f"LayerNorm.{kind}") for kind in kinds},
        "layers": {
            ours: {kind: stacked(f"{name}.{kind}") for kind in kinds} for ours, name in _LAYER.items()
        },
    }
