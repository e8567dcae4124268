import csv

import msgspec
import pytest

from queuecast.calibrate.api import validate
from queuecast.hardware.efficiencies import Efficiencies
from queuecast.hardware.profile import Profile
from queuecast.hardware.profile_file import write_profile

TRUTH = Efficiencies(weight_read=0.7, kv_read=0.55, matmul=0.45, front_s=0.02)
SERVER = {"model": "Llama-3.1-8B", "gpu": "L40S", "engine_version": "0.35.0"}


def row(inputs, outputs, **load):
    lengths = {
        "input_min": inputs // 2,
        "input_max": inputs,
        "output_min": outputs // 2,
        "output_max": outputs,
    }
    return SERVER | lengths | {"arrival": "even" if "rate_rps" in load else "closed", "requests": 60} | load


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for each in rows for name in each)))
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture(scope="session")
def truth(tmp_path_factory):
    """A profile of known efficiencies, which stands for a real server."""
    path = tmp_path_factory.mktemp("truth") / "truth.json"
    write_profile(Profile(efficiencies=TRUTH), path)
    return path


@pytest.fixture(scope="session")
def measure(truth, tmp_path_factory):
    """Fills in rows with what that server would show."""

    def fill(rows, **server):
        blank = write_rows(tmp_path_factory.mktemp("blank") / "blank.csv", rows)
        points = validate(blank, profile=truth, **server).points
        return [
            each | msgspec.structs.asdict(point.predicted) | {"duration_s": None}
            for each, point in zip(rows, points, strict=True)
        ]

    return fill


@pytest.fixture(scope="session")
def sweep(measure):
    shapes = [(100, 100), (1000, 60), (4000, 200), (500, 400)]
    loads = [{"concurrency": 1}, {"concurrency": 24}, {"rate_rps": 0.8}]
    return measure([row(*shape, **load) for shape in shapes for load in loads])
