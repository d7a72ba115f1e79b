"""Compares each kernel with its float32 reference, in value and gradient.

This file needs only JAX and jaxtyping, so it repeats the model's shapes and does not import its config.
"""

import contextlib
import dataclasses
import functools
import sys
import traceback
import unittest.mock
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas import mosaic_gpu, tpu

from stagent_jax import kernels
from stagent_jax.errors import describe
from stagent_jax.kernels import reference
from stagent_jax.kernels.grouped import WIDTH_MULTIPLES

TOLERANCES = {"bfloat16": 1e-2, "float32": 1e-4}
"""The largest relative error of a whole result, by its type. One rounding to bfloat16 costs 1.7e-3."""
ROW_FACTOR = 5
"""How many times that the worst row may have. One wrong row hardly moves the error of the whole."""

type Mode = Literal["ran", "interpreted", "lowered"]
type Outcome = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Shapes:
    """By default Qwen3-30B-A3B's, with a batch whose references fit in 40 GB."""

    tokens: int = 8192
    width: int = 2048
    mlp_width: int = 768
    num_experts: int = 128
    top_k: int = 8
    num_heads: int = 32
    num_kv_heads: int = 4
    head_dim: int = 128
    vocab_size: int = 151_936


SMALL = Shapes(128, 128, 64, num_experts=3, top_k=2, num_heads=4, num_kv_heads=2, vocab_size=1000)


def shapes_for(device_bytes: int) -> Shapes:
    return Shapes() if device_bytes >= 35e9 else Shapes(tokens=2048)


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: Mapping[str, tuple[tuple[int, ...], float]]
    """The shape and standard deviation of each random bfloat16 argument."""
    indices: list[tuple[np.ndarray | None, ...]]
    """The remaining arguments, once for each run."""
    differentiated: tuple[str, ...]


def grouped_matmul(backend: Any, shapes: Shapes) -> Iterator[Case]:
    """The experts' projections up and down, and those of LoRA, whose rank is padded to the smallest tile."""
    rows, groups = shapes.tokens * shapes.top_k - 8, shapes.num_experts  # No tile divides the rows.
    rng, index = np.random.default_rng(0), np.arange(groups)
    even = rng.multinomial(rows, np.ones(groups) / groups)
    skewed = np.where(index % 3 == 1, 0, rng.multinomial(rows // 2, rng.dirichlet(np.ones(groups) / 4)))
    sizes: list[Any] = [(np.int32(each),) for each in (even, skewed, 0 * even)]
    kernel = functools.partial(kernels.grouped_matmul, backend=backend)
    for narrow in dict.fromkeys([shapes.mlp_width, max(WIDTH_MULTIPLES[backend], 64)]):
        for k, n in dict.fromkeys([(shapes.width, narrow), (narrow, shapes.width)]):
            inputs = {"rows": ((rows, k), 1.0), "weights": ((groups, k, n), k**-0.5)}
            yield Case(f"{k} x {n}", kernel, reference.grouped_matmul, inputs, sizes, tuple(inputs))


def random_trees(rows: int, length: int) -> np.ndarray:
    """Returns the `ends` of rows of seeded trees, whose branches are of all lengths, and then of padding."""
    rng, ends = np.random.default_rng(0), np.tile(np.arange(length, dtype=np.int32) + 1, (rows, 1))

    def grow(row: np.ndarray, start: int, stop: int) -> None:
        while start < stop:
            end = int(rng.integers(start, stop)) + 1
            fork = start + int(rng.integers((end - start + 1) // 2)) + 1
            row[start:fork] = end
            grow(row, fork, end)
            start = end

    for row in ends:
        grow(row, 0, length - length // 16)
    return ends


def attention(backend: Any, shapes: Shapes) -> Iterator[Case]:
    """One row of an odd length, as one sequence and as trees."""

    def kernel(q: jax.Array, k: jax.Array, v: jax.Array, ends: jax.Array) -> jax.Array:
        return kernels.attention(q, k, v, ends=ends, backend=backend)

    length = min(shapes.tokens, 4096) - 1
    q, kv = ((1, length, heads, shapes.head_dim) for heads in (shapes.num_heads, shapes.num_kv_heads))
    inputs = {"q": (q, 2.0), "k": (kv, 1.0), "v": (kv, 1.0)}  # A few keys get most of the weight.
    rows = np.full(length, length, np.int32), *random_trees(2, length)
    yield Case("trees", kernel, reference.attention, inputs, [(row[None],) for row in rows], tuple(inputs))


def paged_attention(backend: Any, shapes: Shapes, page_size: int = 16) -> Iterator[Case]:
    """Shuffled pages with a shared prefix. The rows end unevenly: one is full, one short and one idle."""
    kernel = functools.partial(kernels.paged_attention, backend=backend)
    rng, length = np.random.default_rng(0), shapes.tokens // 4
    for name, rows, queries in (("decode", max(shapes.tokens // 128, 8), 1), ("prefill", 8, length // 8)):
        table = rng.permutation(rows * length // page_size).astype(np.int32).reshape(rows, -1)
        table[:, : table.shape[1] // 2] = table[0, : table.shape[1] // 2]
        last = np.r_[length - 1, 2, -1, rng.integers(length, size=rows - 3)][:, None]
        positions = np.maximum(last - queries + 1, 0) + np.arange(queries)
        positions = np.where(positions <= last, positions, -1).astype(np.int32)
        inputs = {
            "q": ((rows, queries, shapes.num_heads, shapes.head_dim), 2.0),
            "pages": ((table.size, page_size, 2 * shapes.num_kv_heads, shapes.head_dim), 1.0),
        }
        yield Case(name, kernel, reference.paged_attention, inputs, [(table, positions)], ())


def token_logprobs(_: Any, shapes: Shapes) -> Iterator[Case]:
    """With a temperature, and padding rows in the head."""
    valid = shapes.vocab_size - 267  # As in Qwen's head.

    def stacked(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: jnp.stack(function(*args, temperature=0.7, valid_vocab=valid))[..., None]

    targets = np.random.default_rng(0).integers(valid, size=(2, shapes.tokens // 2), dtype=np.int32)
    inputs = {
        "hidden": ((*targets.shape, shapes.width), 1.0),
        "head": ((shapes.vocab_size, shapes.width), shapes.width**-0.5),
    }
    functions = stacked(kernels.token_logprobs), stacked(reference.token_logprobs)
    yield Case("scores", *functions, inputs, [(targets,)], tuple(inputs))


CASES: dict[str, Callable[[Any, Shapes], Iterator[Case]]] = {
    each.__name__: each for each in (grouped_matmul, attention, paged_attention, token_logprobs)
}


def _tuned(backend: str) -> list[tuple[str, Mode]]:
    return [(backend, "interpreted"), (backend, "lowered")]


WITHOUT_ACCELERATOR: dict[str, list[tuple[str, Mode]]] = {
    "grouped_matmul": [("tiled", "ran"), *_tuned("megablox"), *_tuned("mosaic")],
    "attention": [("xla", "ran"), *_tuned("splash"), *_tuned("mosaic"), ("cudnn", "lowered")],
    "paged_attention": [
        ("looped", "ran"),
        ("gathered", "ran"),
        ("ragged", "lowered"),
        *_tuned("mosaic"),
        ("cudnn", "lowered"),
    ],
    "token_logprobs": [("xla", "ran")],
}
"""What a CPU can do with each back end. It runs and interprets `SMALL` shapes, and lowers the full ones."""


def check(kernel: str) -> list[Outcome]:
    """Checks the back end that this device gets or, on a CPU, every back end as far as it can."""
    device = jax.devices()[0]
    if device.platform == "cpu":
        plan, shapes = WITHOUT_ACCELERATOR[kernel], SMALL
    else:
        shapes = shapes_for(device.memory_stats()["bytes_limit"])
        plan = [(getattr(backends_for(device, shapes), kernel, "xla"), "ran")]
    return [
        check_case(case, backend, mode)
        for backend, mode in plan
        for case in CASES[kernel](backend, Shapes() if mode == "lowered" else shapes)
    ]


def backends_for(device: jax.Device, shapes: Shapes) -> kernels.Backends:
    experts = shapes.width, shapes.mlp_width
    return kernels.choose_backends(
        device, jnp.bfloat16, head_dim=shapes.head_dim, expert_shape=experts, kv_heads=shapes.num_kv_heads
    )


def check_case(case: Case, backend: str, mode: Mode) -> Outcome:
    """Returns what was done with a case, and its `status`. An exception fails only this case."""
    shapes = {name: shape for name, (shape, _) in case.inputs.items()}
    outcome: Outcome = {"case": case.name, "backend": backend, "mode": mode, "shapes": shapes}
    on_gpu = backend in ("mosaic", "cudnn")
    if backend == "mosaic" and mode != "ran" and "weights" in case.differentiated:
        case = dataclasses.replace(case, differentiated=("rows",))
        outcome["note"] = "JAX cannot trace the weights' gradient without a GPU."
    try:
        if mode == "lowered":
            _lower(case, "cuda" if on_gpu else "tpu")
            outcome["status"] = "passed"
        else:
            interpreter = interpret_mosaic if on_gpu else tpu.force_tpu_interpret_mode
            with interpreter() if mode == "interpreted" else contextlib.nullcontext():
                outcome |= _compare(case)
    except Exception as error:
        if mode == "lowered" and "cuDNN is not detected" in str(error):
            outcome |= {"status": "skipped", "note": "JAX cannot trace it unless cuDNN is installed."}
        else:
            outcome |= {"status": "failed", "note": describe(error), "traceback": traceback.format_exc()}
    print(f"  {backend}, {case.name}: {mode}, {outcome['status']}", file=sys.stderr)  # Survives a crash.
    return outcome


@contextlib.contextmanager
def interpret_mosaic() -> Iterator[None]:
    """Runs Mosaic GPU kernels on the CPU. The interpreter cannot multiply a matrix that is in registers."""
    from stagent_jax.kernels import mosaic

    def add_dot(total: jax.Array, a: jax.Array, b: Any) -> jax.Array:
        return total + jnp.matmul(a.astype(b.dtype), b[...], preferred_element_type=jnp.float32)

    with mosaic_gpu.force_gpu_interpret_mode(), unittest.mock.patch.object(mosaic, "add_dot", add_dot):
        yield


def _compare(case: Case) -> Outcome:
    inputs = random_inputs(case)
    kernel, expected = programs(case)
    errors: dict[str, dict[str, float]] = {}
    for indices in case.indices:
        results = jax.block_until_ready(kernel(inputs, indices))
        for name, wanted in expected(inputs, indices).items():
            worst = errors.setdefault(name, {"whole": 0.0, "row": 0.0})
            for measure, error in _errors(results[name], wanted).items():
                worst[measure] = max(worst[measure], float(error))
            worst["tolerance"] = TOLERANCES[results[name].dtype.name]
    wrong = [
        f"{name} is off by {each['whole']:.2g}, and by {each['row']:.2g} in its worst row."
        for name, each in errors.items()
        if max(each["whole"], each["row"] / ROW_FACTOR) > each["tolerance"]
    ]
    return {"errors": errors} | (
        {"status": "failed", "note": " ".join(wrong)} if wrong else {"status": "passed"}
    )


def _lower(case: Case, platform: str) -> None:
    inputs = jax.eval_shape(lambda: random_inputs(case))
    chip = jax.sharding.AbstractDevice(device_kind="TPU v5", num_cores=1, platform="tpu")
    mesh = jax.sharding.AbstractMesh((), (), abstract_device=chip)  # A TPU kernel asks which chip it is on.
    with jax.sharding.use_abstract_mesh(mesh) if platform == "tpu" else contextlib.nullcontext():
        programs(case)[0].trace(inputs, case.indices[0]).lower(lowering_platforms=(platform,))


def random_inputs(case: Case) -> dict[str, jax.Array]:
    return {name: _normal(seed, *each) for seed, (name, each) in enumerate(case.inputs.items(), 1)}


def programs(case: Case) -> tuple[jax.stages.Wrapped, jax.stages.Wrapped]:
    """Returns the kernel's program and the reference's. Each gives the value and the gradients, by name."""

    def run(function: Callable[..., Any], inputs: dict[str, jax.Array], indices: tuple) -> dict[str, Any]:
        value, pullback = jax.vjp(
            lambda varied: function(*[varied.get(name, inputs[name]) for name in case.inputs], *indices),
            {name: inputs[name] for name in case.differentiated},
        )
        (gradients,) = pullback(_normal(0, value.shape, 1.0).astype(value.dtype))
        return {"value": value} | {f"d_{name}": each for name, each in gradients.items()}

    def in_float32(inputs: dict[str, jax.Array], indices: tuple) -> dict[str, Any]:
        with jax.default_matmul_precision("highest"):
            return run(case.reference, jax.tree.map(jnp.float32, inputs), indices)

    return jax.jit(functools.partial(run, case.kernel)), jax.jit(in_float32)


@functools.partial(jax.jit, static_argnums=1)
def _normal(seed: int, shape: tuple[int, ...], deviation: float) -> jax.Array:
    values = deviation * jax.random.normal(jax.random.key(seed, impl="rbg"), shape)  # Quick to compile.
    # XLA may skip a mere conversion, which would give the reference another cotangent than the kernel's.
    return jax.lax.reduce_precision(values, exponent_bits=8, mantissa_bits=7).astype(jnp.bfloat16)


@jax.jit
def _errors(actual: jax.Array, expected: jax.Array) -> dict[str, jax.Array]:
    """Relative errors in the L2 norm. A row's is relative to the typical row's norm, if that is larger."""
    wrong, sizes = (jnp.sum(x**2, -1) for x in (actual - expected, expected))
    typical = jnp.maximum(sizes.mean(), 1e-30)
    squares = {"whole": wrong.mean() / typical, "row": (wrong / jnp.maximum(sizes, typical)).max()}
    finite = jnp.isfinite(wrong).all()  # JSON has no NaN, and a maximum may drop one.
    return {name: jnp.sqrt(jnp.where(finite, jnp.minimum(x, 1e18), 1e18)) for name, x in squares.items()}
