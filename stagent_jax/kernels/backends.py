"""Which implementation of each kernel a device gets."""

import dataclasses
import functools
from typing import Literal

import jax
import jax.numpy as jnp
from absl import logging
from jax.typing import DTypeLike

type MatmulBackend = Literal["megablox", "mosaic", "tiled"]
type AttentionBackend = Literal["splash", "cudnn", "xla"]


@dataclasses.dataclass(frozen=True)
class Backends:
    """The `backend` argument of each kernel. The defaults run on any device."""

    grouped_matmul: MatmulBackend = "tiled"
    attention: AttentionBackend = "xla"


def choose_backends(
    device: jax.Device, dtype: DTypeLike, *, head_dim: int, expert_shape: tuple[int, int] | None
) -> Backends:
    """Picks the fastest back ends that can run a model. Logs each choice once, and warns of slow ones.

    Args:
        device: A device of the mesh. It need not be attached: a TPU topology's gets the TPU kernels.
        dtype: The type of the activations.
        head_dim: The size of one attention head.
        expert_shape: One shard's (width, mlp_width), or None for a dense model.
    """
    # Only NVIDIA's devices have a capability of the form "9.0".
    major, _, _ = str(getattr(device, "compute_capability", "")).partition(".")
    capability = int(major) if major.isdigit() else 0
    return _choose(device.platform, device.device_kind, capability, jnp.dtype(dtype), head_dim, expert_shape)


@functools.cache
def _choose(
    platform: str,
    kind: str,
    capability: int,
    dtype: jnp.dtype,
    head_dim: int,
    expert_shape: tuple[int, int] | None,
) -> Backends:
    def unless[Name](needs: dict[str, bool], fast: Name, portable: Name) -> Name:
        unmet = [need for need, met in needs.items() if not met]
        if unmet:
            logging.warning(
                "%s gets the slow %s kernel: %s needs %s.", kind, portable, fast, " and ".join(unmet)
            )
        return portable if unmet else fast

    matmul: MatmulBackend = "tiled"
    attention: AttentionBackend = "xla"
    if platform == "tpu":
        supported = {f"bfloat16 or float32, not {dtype}": dtype in (jnp.bfloat16, jnp.float32)}
        attention = unless(supported, "splash", attention)
        if expert_shape:
            matmul = unless(supported, "megablox", matmul)
    elif platform != "cpu":
        half = {f"bfloat16 or float16, not {dtype}": dtype in (jnp.bfloat16, jnp.float16)}
        largest_head = 256 if capability >= 9 else 128
        head_fits = head_dim % 8 == 0 and head_dim <= largest_head
        needs = {
            "an NVIDIA GPU from Ampere on": capability >= 8,
            f"a head size that is a multiple of 8 up to {largest_head}, not {head_dim}": head_fits,
        }
        attention = unless(half | needs, "cudnn", attention)
        if expert_shape:
            aligned = all(width % 64 == 0 for width in expert_shape)
            needs = {
                "a Hopper GPU": capability == 9,
                f"expert widths per shard that are multiples of 64, not {expert_shape}": aligned,
            }
            matmul = unless(half | needs, "mosaic", matmul)

    logging.info("Kernels on %s in %s: %s grouped matmul, %s attention.", kind, dtype, matmul, attention)
    return Backends(matmul, attention)
