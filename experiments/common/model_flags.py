"""The flags with which `serve`, `chat` and `export` choose a model, and the engine that the first two run."""

from absl import flags

from experiments.load import load
from stagent_jax.errors import InputError
from stagent_jax.model import MeshConfig
from stagent_jax.runs.load import Loaded
from stagent_jax.sampling import Engine, EngineConfig

_DEFAULT_CONTEXT = 8192

MODEL = flags.DEFINE_string("model", None, "A workdir, a Hugging Face folder or a hub id.")
_STEP = flags.DEFINE_integer("step", None, "A workdir's checkpoint; by default the latest.")
_DTYPE = flags.DEFINE_enum("dtype", None, ["float32", "bfloat16"], "By default the run's, or float32.")
_MESH = flags.DEFINE_string(
    "mesh",
    None,
    "Spreads the model over this host's devices, as in expert=4,tensor=2. By default it uses one.",
)
_CONTEXT = flags.DEFINE_integer(
    "context",
    None,
    f"The most tokens in a prompt and its reply. By default {_DEFAULT_CONTEXT} or the run's "
    "agent.max_tokens, whichever is more, as far as the model has positions.",
    lower_bound=2,
)

NAMES = ["model", "step", "dtype", "mesh"]


def load_model() -> Loaded:
    if not MODEL.value:
        raise InputError("Give --model: a workdir, a Hugging Face folder or a hub id.")
    mesh = _mesh(_MESH.value) if _MESH.value else None
    return load(MODEL.value, step=_STEP.value, dtype=_DTYPE.value, mesh=mesh)


def make_engine(loaded: Loaded, *, slots: int, cache_tokens: int | None = None) -> Engine:
    """Makes a sampler that consumes the weights. Its dispatches are short, for low latency."""
    positions = loaded.model.config.max_positions
    trained = loaded.config.agent.max_tokens if loaded.config else 0
    context = _CONTEXT.value or min(max(_DEFAULT_CONTEXT, trained), positions)
    if context > positions:
        raise InputError(f"--context is {context}, and the model has only {positions} positions. Lower it.")
    config = EngineConfig(
        slots=slots,
        cache_tokens=cache_tokens,
        decode_steps=8,
        prefill_rows=8,
        halvings=max(slots, 8).bit_length(),
    )
    try:
        return Engine(loaded.model, loaded.params, config, capacity=context, donate=True)
    except InputError as error:
        raise InputError(str(error).replace("engine.cache_tokens", "--cache_tokens")) from None


def _mesh(text: str) -> MeshConfig:
    try:
        sizes = dict(part.strip().split("=") for part in text.split(","))
        return MeshConfig.model_validate({"data": -1, "fsdp": 1} | sizes)
    except ValueError:
        raise InputError(
            f"--mesh is {text}. Give sizes for data, expert or tensor, as in expert=4,tensor=2."
        ) from None
