import pytest

from stagent_jax.trajectory import ToolUse, Trajectory


@pytest.fixture(scope="session")
def episode():
    """Makes a trajectory from its answer and its calls; a string stands for a successful call's result."""

    def make(answer, *uses, status="answered"):
        calls = [
            ToolUse(name="search", arguments={}, result=use, ok=True) if isinstance(use, str) else use
            for use in uses
        ]
        return Trajectory(messages=[{"role": "assistant", "content": answer}], tool_uses=calls, status=status)

    return make
