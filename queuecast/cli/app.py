"""The commands. Each is imported only when it is the one that runs."""

from cyclopts import App, CycloptsError, Parameter

from queuecast.files.errors import InputError

_COMMANDS = {
    "simulate": ("simulate:simulate", "Simulate one deployment on some traffic."),
    "compare": ("compare:compare", "Simulate several policies or fleets, side by side."),
    "trace": ("trace:app", "Describe a trace, or make one from vLLM's metrics."),
}


def run(argv: list[str]) -> None:
    app = App(
        name="queuecast",
        help="Forecast the latency and cost of a vLLM cluster on your own traffic.",
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=()),
    )
    for place, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"queuecast.cli.{target}", name=name, help=summary, sort_key=place)
    if argv[:1] == ["simulate"] or argv[:1] == ["compare"]:
        from queuecast.cli.flags import spell_out_switches

        argv = spell_out_switches(argv)
    try:
        command, bound, _ = app.parse_args(argv, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        raise InputError(str(error)) from None
    # A sweep runs in the order in which its flags were typed.
    typed = {
        word[2:].partition("=")[0].replace("-", "_"): i for i, word in enumerate(argv) if word[:2] == "--"
    }
    command(*bound.args, **dict(sorted(bound.kwargs.items(), key=lambda item: typed.get(item[0], 0))))


def _version() -> str:
    from importlib.metadata import version

    return version("queuecast")
