import json

import numpy as np
import pytest
import scipy.special
import tokenizers

from stagent_jax.errors import InputError
from stagent_jax.model.encoder import SentenceEncoder
from tests.curation.support import WORDS, save_encoder
from tests.support import compilations


def plain_bert(tensors, ids):
    """One text by itself."""

    def dense(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    words, places, types = (
        tensors[f"embeddings.{each}_embeddings.weight"] for each in ("word", "position", "token_type")
    )
    x = norm(words[ids] + places[: len(ids)] + types[0], "embeddings")
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        q, k, v = (
            dense(x, f"{layer}.attention.self.{each}").reshape(-1, 2, 8) for each in ("query", "key", "value")
        )
        weights = scipy.special.softmax(np.einsum("qhd,khd->hqk", q, k) / 8**0.5, -1)
        mixed = np.einsum("hqk,khd->qhd", weights, v).reshape(x.shape)
        x = norm(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        up = dense(x, f"{layer}.intermediate.dense")
        x = norm(x + dense(up * scipy.special.ndtr(up), f"{layer}.output.dense"), f"{layer}.output")
    return x.mean(0) / np.linalg.norm(x.mean(0))


def test_packed_texts_on_all_devices_equal_each_text_alone_and_compile_once(tmp_path):
    tensors, random = save_encoder(tmp_path), np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, length)) for length in random.integers(0, 30, 250)]
    with compilations() as compiled:
        encode = SentenceEncoder(tmp_path)
        vectors, few = encode(texts), encode(texts[:3])

    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.enable_truncation(24)
    np.testing.assert_allclose(
        vectors, [plain_bert(tensors, tokenizer.encode(text).ids) for text in texts], atol=2e-5
    )
    np.testing.assert_allclose(few, vectors[:3], atol=2e-5)
    assert len(compiled) <= 1
    assert encode([]).shape == (0, 16)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", {"model_type": "mpnet"}, "model_type = 'mpnet'.* embeddings endpoint"),
        ("config.json", {"model_type": "bert", "num_hidden_layers": 3}, "not a whole BERT.*layer.2"),
        ("1_Pooling/config.json", {"pooling_mode_cls_token": True}, "pools by pooling_mode_cls_token"),
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], "dense layer"),
        ("tokenizer.json", {}, "not a whole BERT"),
    ],
)
def test_a_model_that_it_would_compute_wrongly_is_refused(tmp_path, file, content, message):
    save_encoder(tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        SentenceEncoder(tmp_path)
