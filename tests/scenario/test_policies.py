"""A user's own policy."""

import pytest

from queuecast import InputError, simulate

OWN = """
class Backwards:
    def __init__(self, sign=-1):
        self.sign = sign

    def key(self, job):
        return self.sign * job.arrival_s

class Forgetful:
    def key(self, job):
        job.arrival_s

class Broken:
    def key(self, job):
        return job.output_tokens

class Keyless:
    pass
"""


@pytest.fixture(autouse=True)
def own_module(tmp_path, monkeypatch):
    (tmp_path / "own_order.py").write_text(OWN)
    (tmp_path / "burst.csv").write_text("arrival_s,input_tokens,output_tokens\n0,9,99\n0.1,9,9\n0.2,9,9\n")
    monkeypatch.chdir(tmp_path)


def finishing_order(policy, **settings):
    log = simulate(trace="burst.csv", max_seqs=1, policy=policy, **settings).requests
    return (log.arrival_s + log.e2e_s).argsort().tolist()


@pytest.mark.parametrize("name", ["own_order:Backwards", "own_order.py:Backwards"])
def test_it_loads_by_import_path_or_file_and_takes_options(name):
    assert finishing_order(name) == [0, 2, 1]
    assert finishing_order(name, policy_options={"sign": 1}) == [0, 1, 2]


def test_it_loads_by_entry_point(tmp_path, monkeypatch):
    package = tmp_path / "own_order-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: own-order\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[queuecast.policies]\nlifo = own_order:Backwards\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert finishing_order("lifo") == [0, 2, 1]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("own_ordre:Backwards", {}, "No module named 'own_ordre'"),
        ("own_order:Backward", {}, "Did you mean Backwards"),
        ("own_order:Forgetful", {}, "returned None"),
        ("own_order:Broken", {}, "no attribute 'output_tokens'"),
        ("own_order:Keyless", {}, "no method key"),
        ("own_order:Backwards", {"sing": 1}, "policy_options"),
    ],
)
def test_one_that_cannot_be_used_is_explained(name, options, message):
    with pytest.raises(InputError, match=message):
        finishing_order(name, policy_options=options)
