"""The heartbeat's relay, on loopback, with threads for hosts."""

import concurrent.futures
import socket
import threading
import types

import pytest

from stagent_jax import RunError
from stagent_jax.hosts import relay


@pytest.fixture
def on_two_hosts(monkeypatch):
    own, barrier, values = threading.local(), threading.Barrier(2, timeout=60), [None, None]

    def gather(value):
        values[own.index] = value
        barrier.wait()
        gathered = list(values)
        barrier.wait()
        return gathered

    def run(work):
        def host(index):
            own.index = index
            return work(index)

        with concurrent.futures.ThreadPoolExecutor(2) as threads:
            return [threads.submit(host, index) for index in (0, 1)]

    hosts = types.SimpleNamespace(process_index=lambda: own.index, process_count=lambda: 2)
    monkeypatch.setattr(relay, "jax", hosts)
    monkeypatch.setattr(relay, "gather", gather)
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "127.0.0.1:1")
    return run


@pytest.fixture
def addresses(monkeypatch):
    """Where each host connected."""
    found, connect = [], socket.create_connection
    monkeypatch.setattr(socket, "create_connection", lambda at, *rest: found.append(at) or connect(at, *rest))
    return found


def post_and_read(index):
    own = relay.Relay()
    own.exchange({"from": index})
    relay.gather(None)
    return own.host, own.exchange({"from": index})


@pytest.mark.parametrize("in_pod", [False, True])
def test_hosts_see_each_other_at_the_coordinators_address_or_else_host_0s(
    on_two_hosts, addresses, monkeypatch, in_pod
):
    monkeypatch.setattr(socket, "gethostname", lambda: "127.0.0.2")
    if in_pod:
        monkeypatch.delenv("JAX_COORDINATOR_ADDRESS")
    assert [each.result() for each in on_two_hosts(post_and_read)] == [(0, [{"from": 0}, {"from": 1}])] * 2
    assert [name for name, _ in addresses] == ["127.0.0.2" if in_pod else "127.0.0.1"] * 2


def test_the_relay_is_on_the_host_that_has_the_coordinators_address(on_two_hosts, monkeypatch):
    listen = relay._listen
    monkeypatch.setattr(relay, "_listen", lambda name: listen(name) if relay.jax.process_index() else None)
    assert [each.result() for each in on_two_hosts(post_and_read)] == [(1, [{"from": 0}, {"from": 1}])] * 2


def test_a_client_that_is_no_host_of_the_run_gets_no_answer(on_two_hosts, addresses):
    on_two_hosts(post_and_read)[0].result()
    with socket.create_connection(addresses[0], 60) as other:
        other.sendall(bytes(16) + b'[0, {"stop": true}]\n')
        assert other.recv(1) == b""


def test_if_one_host_cannot_connect_all_say_so(on_two_hosts, monkeypatch):
    connect = socket.create_connection

    def blocked_on_host_1(*given):
        if relay.jax.process_index():
            raise TimeoutError("timed out")
        return connect(*given)

    monkeypatch.setattr(socket, "create_connection", blocked_on_host_1)
    for host in on_two_hosts(post_and_read):
        with pytest.raises(RunError, match=r"Host 1 cannot reach 127\.0\.0\.1:\d+ .*timed out.*TCP port"):
            host.result()


def test_a_host_whose_connection_is_reset_is_heard_again(on_two_hosts):
    def work(index):
        own = relay.Relay()
        own._socket.shutdown(socket.SHUT_RDWR)
        with pytest.raises(OSError):
            own.exchange({"lost": index})
        return own.exchange({"from": index})[index]

    assert [each.result() for each in on_two_hosts(work)] == [{"from": 0}, {"from": 1}]
