import pytest


@pytest.fixture
def save(tmp_path):
    """Writes a file below the test's folder and gives its path."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # overwriting waits for the disk on ext4
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
