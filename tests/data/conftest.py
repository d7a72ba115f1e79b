import pytest


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes under a name, exactly as given, and returns the path."""

    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
