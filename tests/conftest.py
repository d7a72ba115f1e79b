import os

# These must be set before JAX, libtpu or FastMCP load. Subprocesses inherit them.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import hypothesis
import pytest

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
