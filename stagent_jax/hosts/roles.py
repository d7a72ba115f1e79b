"""Divides work among hosts and exchanges the results. With one host, none of these uses a device."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from stagent_jax.errors import InputError
from stagent_jax.hosts.device_thread import on_device
from stagent_jax.hosts.exchange import gather


def is_first() -> bool:
    """Whether this is host 0, which writes the workdir."""
    return jax.process_index() == 0


def own_part[T](items: Sequence[T]) -> Sequence[T]:
    """This host's items, when they are divided round-robin."""
    return items[jax.process_index() :: jax.process_count()]


async def share[T](value: T) -> list[T]:
    """Every host's value, in the hosts' order, once all have called this."""
    return [value] if jax.process_count() == 1 else await on_device(gather, value)


async def merge[K, V](own: dict[K, V]) -> dict[K, V]:
    """The union of every host's entries."""
    return {key: value for entries in await share(own) for key, value in entries.items()}


async def from_first[T](function: Callable[..., T], *args: Any) -> T:
    """Calls `function` on host 0 alone, and returns its result on all."""
    results: list[Any] = await share(function(*args) if is_first() else None)
    return results[0]


async def check_alike(values: Mapping[str, Any]) -> None:
    """Raises an `InputError` that names the first of these values in which the hosts differ."""
    first, *others = await share(values)
    for host, other in enumerate(others, 1):
        if field := _difference(first, other):
            raise InputError(
                f"Hosts 0 and {host} differ in {field}. Start all with the same command, code and files."
            )


def _difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    for name in {**one, **other}:
        values = one.get(name), other.get(name)
        if isinstance(values[0], dict) and isinstance(values[1], dict):
            if inner := _difference(values[0], values[1]):
                return f"{name}.{inner}"
        elif values[0] != values[1]:
            return name
    return ""
