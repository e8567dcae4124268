import json

import pytest

from queuecast.cli import main


@pytest.fixture
def cli(capsys):
    """Runs a command. With --json gives the object, else the text; with `fails`, the one message."""

    def run(*words, fails=False):
        status = main([str(word) for word in words])
        out, err = capsys.readouterr()
        assert status == (2 if fails else 0), err
        if fails:
            assert not out
            assert len(err.splitlines()) == 1
            return err
        return json.loads(out) if "--json" in words else " ".join(out.split())

    return run
