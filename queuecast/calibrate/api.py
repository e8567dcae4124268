"""`calibrate` and `validate`, as Python calls them."""

from collections.abc import Callable, Iterable
from os import PathLike, fspath
from typing import TYPE_CHECKING

from queuecast.calibrate.resolve import resolve
from queuecast.calibrate.server import Server
from queuecast.calibrate.validation import Validation, validate_cases
from queuecast.files.atomic import check_writable
from queuecast.files.documents import convert
from queuecast.hardware.profile import Profile
from queuecast.hardware.profile_file import load_profile, shipped_profile, write_profile
from queuecast.traces.runs.read import read_runs
from queuecast.traces.runs.run import Run

if TYPE_CHECKING:
    from queuecast.calibrate.calibration import Calibration

File = str | PathLike[str]
Progress = Callable[[int, int], None]


def calibrate(
    *runs: File | Iterable[File], out: File | None = None, progress: Progress | None = None, **server: object
) -> "Calibration":
    """Fit a profile to measured runs, and save it as `out` if all goes well.

    Other keywords describe the server where the runs do not: the fields of `Server`.
    """
    from queuecast.calibrate.calibration import calibrate_cases

    if out is not None:
        check_writable(fspath(out))
    resolved = resolve(_read(runs), _server(server), Profile(), invent_devices=True)
    calibration = calibrate_cases(resolved, shipped_profile().efficiencies, progress)
    if out is not None:
        write_profile(calibration.profile, fspath(out))
    return calibration


def validate(
    *runs: File | Iterable[File],
    profile: File | None = None,
    progress: Progress | None = None,
    **server: object,
) -> Validation:
    """Replay measured runs with a profile, or with the shipped one. Other keywords are those of `calibrate`."""
    loaded = load_profile(None if profile is None else fspath(profile))
    own, published = (Profile(), loaded) if profile is None else (loaded, None)
    resolved = resolve(_read(runs), _server(server), own, pools=True, published=published)
    return validate_cases(resolved, loaded, progress)


def _read(runs: Iterable[File | Iterable[File]]) -> list[Run]:
    groups = ([each] if isinstance(each, str | PathLike) else each for each in runs)
    return read_runs(fspath(path) for group in groups for path in group)


def _server(keywords: dict[str, object]) -> Server:
    plain = {
        name: fspath(value) if isinstance(value, PathLike) else value for name, value in keywords.items()
    }
    return convert(plain, Server, "")
