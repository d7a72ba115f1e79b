"""Sends Python values between hosts, over the devices' own network."""

import pickle

import jax
import numpy as np
from jax.experimental import multihost_utils

_FIRST_BYTES, _MOST_BYTES = 1 << 12, 1 << 22


def gather[T](value: T) -> list[T]:
    """Every host's value, in the hosts' order. All must call it at the same point of the device thread."""
    if jax.process_count() == 1:
        return [value]
    body = pickle.dumps((jax.process_index(), value))
    message = len(body).to_bytes(8) + body
    # Most messages fit the first round. A few sizes follow, since each compiles and takes device memory.
    received = _gather_bytes(message, _FIRST_BYTES)
    longest = 8 + max(int.from_bytes(each[:8]) for each in received)
    while (done := len(received[0])) < longest:
        size = min(max(1 << (longest - done).bit_length(), _FIRST_BYTES), _MOST_BYTES)
        for each, more in zip(received, _gather_bytes(message[done : done + size], size), strict=True):
            each += more
    values = dict(pickle.loads(each[8:]) for each in received)  # They come in the order of the devices.
    return [values[host] for host in range(len(values))]


def _gather_bytes(data: bytes, size: int) -> list[bytearray]:
    own = np.frombuffer(data[:size].ljust(size, b"\0"), np.uint32)
    return [bytearray(row) for row in multihost_utils.process_allgather(own)]
