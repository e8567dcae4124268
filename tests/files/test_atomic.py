import os

import pytest

from queuecast.files.atomic import atomic_write, check_writable
from queuecast.files.errors import InputError


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "f").write_text("old")

    def write_half():
        with atomic_write(tmp_path / "f") as file:
            file.write("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("f", "old")]


def test_a_link_and_a_mode_are_kept(tmp_path):
    (tmp_path / "f").touch(mode=0o600)
    (tmp_path / "link").symlink_to("f")
    with atomic_write(tmp_path / "link", binary=True) as file:
        file.write(b"new")
    assert (tmp_path / "f").read_bytes() == b"new"
    assert (tmp_path / "f").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        with atomic_write(tmp_path / "pipe") as file:
            file.write("row")
        assert reader.read() == "row"


def test_a_place_that_cannot_be_written_is_found_beforehand(tmp_path):
    with pytest.raises(InputError, match="no folder"):
        check_writable(tmp_path / "missing" / "f")
    with pytest.raises(InputError, match="is a folder"):
        check_writable(tmp_path)
    check_writable(tmp_path / "f")
    assert not list(tmp_path.iterdir())
