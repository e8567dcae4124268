"""The commands. Each is imported only when it is the one that runs."""

from importlib import import_module

from queuecast.files.errors import InputError

_COMMANDS = {
    "simulate": ("flags_help:simulate", "Simulate one deployment on some traffic."),
    "compare": ("flags_help:compare", "Simulate cases side by side: any setting takes a list, as L4,H100."),
    "plan": ("plan_help:plan", "Find the cheapest fleet that meets an SLO, checked by simulation."),
    "capacity": ("plan_help:capacity", "Find the highest rate that a fleet takes within an SLO."),
    "bench": ("bench:bench", "Measure a real server, with a trace or a calibration sweep."),
    "calibrate": ("calibrate:calibrate", "Fit a profile to measured runs, and report its error."),
    "validate": ("validate:validate", "Replay measured runs, and print predicted beside measured."),
    "proxy": ("proxy:proxy", "Run a scenario's policy live, in front of real servers."),
    "dashboard": ("dashboard:dashboard", "Explore all of this in your browser."),
    "predictor": ("predictor:app", "Train the predictor of answer lengths, or try it on prompts."),
    "trace": ("trace:app", "Describe a trace, or make one from vLLM's metrics."),
}
_READ_OWN_FLAGS = ("simulate", "compare", "plan", "capacity")


def run(argv: list[str]) -> None:
    if argv and argv[0] in _READ_OWN_FLAGS and not {"--help", "-h", "--version"} & set(argv):
        import_module(f"queuecast.cli.{argv[0]}").run(argv[1:])
        return
    from cyclopts import App, CycloptsError, Parameter

    app = App(
        name="queuecast",
        help="Forecast the latency and cost of a vLLM cluster on your own traffic.",
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for place, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"queuecast.cli.{target}", name=name, help=summary, sort_key=place)
    try:
        app(argv, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        raise InputError(str(error)) from None


def _version() -> str:
    from importlib.metadata import version

    return version("queuecast")
