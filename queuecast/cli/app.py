"""The commands. Each is imported only when it is the one that runs."""

from collections.abc import Callable
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from queuecast.cli.options import flag_name
from queuecast.files.errors import InputError

_COMMANDS = {
    "simulate": ("simulate:simulate", "Simulate one deployment on some traffic."),
    "compare": ("compare:compare", "Simulate several policies or fleets, side by side."),
    "bench": ("bench:bench", "Measure a real server, with a trace or a calibration sweep."),
    "calibrate": ("calibrate:calibrate", "Fit a profile to measured runs, and report its error."),
    "validate": ("validate:validate", "Replay measured runs, and print predicted beside measured."),
    "trace": ("trace:app", "Describe a trace, or make one from vLLM's metrics."),
}
_TAKE_SCENARIOS = ("simulate", "compare")


def run(argv: list[str]) -> None:
    app = App(
        name="queuecast",
        help="Forecast the latency and cost of a vLLM cluster on your own traffic.",
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=()),
    )
    for place, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        source: str | Callable[..., None] = f"queuecast.cli.{target}"
        if name in _TAKE_SCENARIOS and argv[:1] == [name]:
            from queuecast.cli.flags import spell_out_switches, with_scenario_flags

            argv = spell_out_switches(argv)
            source = with_scenario_flags(getattr(import_module(f"queuecast.cli.{name}"), name), argv)
        app.command(source, name=name, help=summary, sort_key=place)
    try:
        command, bound, _ = app.parse_args(argv, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        raise InputError(str(error)) from None
    # A sweep runs in the order in which its flags were typed.
    typed = {flag_name(word): place for place, word in enumerate(argv) if word.startswith("--")}
    command(*bound.args, **dict(sorted(bound.kwargs.items(), key=lambda item: typed.get(item[0], 0))))


def _version() -> str:
    from importlib.metadata import version

    return version("queuecast")
