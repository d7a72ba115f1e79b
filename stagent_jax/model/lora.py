"""Low-rank adapters (arXiv 2106.09685): their settings, and how a layer multiplies by an adapted weight.

A weight W acts as W + scale × aᵀb, and that sum is never formed. Both factors have the rank as their first
axis, after that of the experts, since a TPU would pad a short last axis.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float
from pydantic import Field, NonNegativeInt, PositiveFloat

from stagent_jax.kernels.padding import pad_to_multiple
from stagent_jax.settings import Settings

COLLECTION = "lora"
"""The Flax collection of the adapters. The factors of the weight `query` are `query_a` and `query_b`."""


class LoraConfig(Settings):
    rank: NonNegativeInt = 0
    """Trains adapters of this rank, and freezes the model's own weights. 0 trains every weight."""
    alpha: PositiveFloat = 32.0
    """An adapter's output is multiplied by alpha / rank."""
    targets: tuple[Literal["attention", "mlp"], ...] = Field(default=("attention", "mlp"), min_length=1)
    """What has adapters: attention's four projections, and the three of the MLP or of each expert."""

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


class Adapted(NamedTuple):
    """The weights of a model with adapters. Whatever takes a parameter tree to compute with takes this."""

    base: Any
    """Never copied, changed or donated, so that the trainer, the sampler and the reference can share it."""
    adapters: Any
    """Empty for the base by itself."""


def on_base(base: Any, trained: Any) -> Any:
    """The weights to compute with. Without a `base`, what is trained is all of them."""
    return trained if base is None else Adapted(base, trained)


def split(params: Any) -> tuple[Any, Any]:
    """The inverse of `on_base`."""
    return params if isinstance(params, Adapted) else (None, params)


def variables(params: Any) -> dict[str, Any]:
    """The first argument of `model.apply`."""
    if isinstance(params, Adapted):
        return {"params": params.base, COLLECTION: params.adapters}
    return {"params": params}


@struct.dataclass
class Factors:
    """One weight's adapter, in the type that the model computes in."""

    a: Float[Array, "*experts rank inputs"]
    b: Float[Array, "*experts rank outputs"]
    scale: float = struct.field(pytree_node=False)

    def apply(self, matmul: Callable[[Array, Array], Array], x: Array) -> Array:
        """What the adapter adds to `matmul(x, weight)`."""
        narrow = matmul(x, self.a.mT)
        return matmul((narrow.astype(jnp.float32) * self.scale).astype(narrow.dtype), self.b)

    def padded(self, multiple: int) -> Self:
        """The same function, with a rank that a kernel's tiles divide."""
        a, b = (pad_to_multiple(factor, multiple, axis=-2) for factor in (self.a, self.b))
        return type(self)(a, b, self.scale)
