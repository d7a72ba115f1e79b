import pytest

from experiments.bench import harness


@pytest.fixture
def in_process(monkeypatch):
    """A toy harness without peers, which saves the seconds that a new process takes."""
    monkeypatch.setattr(harness.Harness, "_isolated", lambda _, *job: harness.call(*job))
    return harness.Harness(small=True, peers=False)
