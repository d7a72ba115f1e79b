"""When a command joins other hosts. `jax.distributed.initialize` is never really called here."""

import os
import socket
from unittest import mock

import jax
import pytest

from experiments.common import process
from stagent_jax import InputError


@pytest.fixture
def initialize(monkeypatch):
    for name in ("SKIP_MDS_QUERY", "WORKER_HOSTNAMES", "PROCESS_ADDRESSES", "PROCESS_BOUNDS"):
        monkeypatch.delenv(f"TPU_{name}", raising=False)
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "")
    monkeypatch.setattr(process, "jax", fake := mock.Mock(spec=jax, config=mock.Mock(jax_platforms=None)))
    fake.process_count.return_value = 2
    return fake.distributed.initialize


@pytest.mark.parametrize(
    ("has_tpu", "environment", "count", "joins"),
    [
        (False, {}, None, False),
        (False, {"TPU_WORKER_HOSTNAMES": "a,b"}, None, False),
        (True, {}, None, True),
        (True, {}, 1, False),
        (True, {"TPU_WORKER_HOSTNAMES": "a,b", "TPU_SKIP_MDS_QUERY": "1"}, None, True),
        (True, {"TPU_WORKER_HOSTNAMES": "localhost"}, None, False),
        (True, {"TPU_WORKER_HOSTNAMES": "a", "MEGASCALE_NUM_SLICES": "2"}, None, True),
        (True, {"TPU_WORKER_HOSTNAMES": "a", "MEGASCALE_NUM_SLICES": "1"}, None, False),
        (True, {"TPU_SKIP_MDS_QUERY": "1"}, None, False),
        (True, {"TPU_PROCESS_BOUNDS": "1,1,1"}, None, False),
    ],
)
def test_only_a_tpu_that_may_be_in_a_pod_joins_by_itself(
    initialize, monkeypatch, has_tpu, environment, count, joins
):
    monkeypatch.setattr(process, "_has_device", lambda *_: has_tpu)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    process.join(None, count, None, 300)
    assert initialize.called == joins


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("127.0.0.1:1", 2, None, 300), "Give all three"),
        (("127.0.0.1:1", 2, 2, 300), "Number the hosts from 0"),
        (("127.0.0.1", 2, 1, 300), "HOST:PORT"),
        (("127.0.0.1:1", 2, 1, 0), "--host_deadline"),
    ],
)
def test_wrong_flags_are_refused_by_name(initialize, flags, message):
    with pytest.raises(InputError, match=message):
        process.join(*flags)
    assert not initialize.called


def test_named_hosts_detect_no_cluster_and_listen_only_at_a_free_address(initialize):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot listen"):
            process.join(address, 2, 0, 300)
    process.join(address, 2, 0, 300)
    given = initialize.call_args.kwargs
    assert (given["cluster_detection_method"], given["coordinator_bind_address"]) == ("deactivate", address)
    assert os.environ["JAX_COORDINATOR_ADDRESS"] == address


@pytest.mark.parametrize("is_default", [True, False])
def test_several_hosts_use_only_a_compilation_cache_that_the_user_has_named(initialize, is_default):
    process.jax.config.jax_compilation_cache_dir = process._own_cache() if is_default else "gs://shared/cache"
    process.join("127.0.0.1:1", 2, 1, 300)
    assert (
        mock.call("jax_enable_compilation_cache", False) in process.jax.config.update.mock_calls
    ) == is_default
