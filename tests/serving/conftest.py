import pytest

from experiments.bench.synthetic import SEED
from experiments.load import load
from stagent_jax.sampling import Engine, EngineConfig
from tests.serving.support import running

SHAPES = EngineConfig(slots=8, decode_steps=4, prefill_rows=4, prefill_chunk=32, halvings=0)


@pytest.fixture(scope="session")
def demo():
    return load(SEED)


@pytest.fixture(scope="session")
def demo_engine(demo):
    return lambda params=demo.params: Engine(demo.model, params, SHAPES, capacity=512)


@pytest.fixture(scope="module")
def url(demo, demo_engine):
    with running(demo_engine, demo.chat, prompt=demo.config.agent.prompt) as url:
        yield url
