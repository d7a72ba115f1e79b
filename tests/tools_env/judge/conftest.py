from tests.reward.conftest import episode  # noqa: F401
