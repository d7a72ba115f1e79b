"""What Ray relies on, without Ray. tests/slow/test_curation.py runs the real one."""

import contextlib
import os
import pickle
import sys
from unittest import mock

from stagent_jax.data.curation import funnel
from stagent_jax.data.curation.ray_runner import Runners
from stagent_jax.local_ray import start_local_ray
from tests.curation.support import curate, embeddings, queries, write_log
from tests.llm.stand_in import stand_in


def test_ray_starts_on_loopback_without_the_server_that_queries_cloud_metadata():
    ray = mock.Mock()
    node = ray._private.node
    api_server = node.Node.start_api_server
    ray.init.side_effect = lambda *_, **__: node.Node.start_api_server()
    modules = {"ray": ray, "ray._private": ray._private, "ray._private.node": node}
    with (
        mock.patch.dict(sys.modules, modules | {"ray._private.node.Node": node.Node}),
        mock.patch.dict(os.environ),
    ):
        start_local_ray(1, "ray.workers")
    assert ray.init.call_args.kwargs["_node_ip_address"] == "127.0.0.1"
    api_server.assert_not_called()


def test_tasks_can_be_pickled_though_a_domains_functions_cannot(tmp_path, monkeypatch):
    def pickling(task, numbers):
        return map(pickle.loads(pickle.dumps(task)), numbers)

    monkeypatch.setattr(funnel, "open_runners", lambda _: contextlib.nullcontext(Runners(pickling, pickling)))
    (tmp_path / "own.py").write_text(
        "from stagent_jax.data.curation import Rules\nOWN = Rules(fields={'tier': lambda x: x.lower()})"
    )
    write_log(tmp_path, [{"query": query, "tier": "GOLD"} for query in queries("Sum", 2)])
    with stand_in(embeddings) as (url, _):
        sets, _ = curate(tmp_path, url, rules=f"{tmp_path}/own.py:OWN")
    assert [row["tier"] for row in sets["curated"]] == ["gold", "gold"]
