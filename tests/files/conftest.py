import pytest

from queuecast.files.table import read_table


@pytest.fixture
def table_of(tmp_path):
    """Saves text or bytes under a name that says nothing of the format, and reads it."""

    def read(content, **options):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "t", **options)

    return read
