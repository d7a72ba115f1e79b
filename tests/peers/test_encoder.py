import numpy as np
import torch
import transformers

from stagent_jax.data.curation.embedding import EmbeddingConfig
from stagent_jax.model.encoder import MAX_TOKENS, SentenceEncoder

TEXTS = [
    "Where is the nearest cafe?",
    "从北京到上海怎么走？",
    "a",
    "Töölö 🚋 [phone]  09:30",
    "Plan a long trip through many towns, " * 40,
]


def test_the_default_encoder_equals_transformers_with_mean_pooling():
    name = EmbeddingConfig().model
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
    )
    with torch.no_grad():
        hidden = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state
    expected = torch.nn.functional.normalize((hidden * inputs["attention_mask"][..., None]).sum(1))
    np.testing.assert_allclose(SentenceEncoder(name)(TEXTS), expected, atol=1e-5)
