"""`queuecast proxy`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from queuecast.cli.options import Json, ScenarioFile


def proxy(
    scenario: ScenarioFile = None,
    /,
    *,
    backend: Annotated[list[str] | None, Parameter(help="A server's URL. Repeat it for several.")] = None,
    host: Annotated[str | None, Parameter(help="Where to listen. [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Parameter(help="0 takes a free one. [default: 8080]")] = None,
    policy: Annotated[
        str | None, Parameter(help="fcfs, sjf, aging, priority, fair, deadline, or module:Class.")
    ] = None,
    predictor: Annotated[str | None, Parameter(help="learned or history. [default: learned]")] = None,
    predictor_weights: Annotated[str | None, Parameter(help="A file from `predictor train`.")] = None,
    state: Annotated[
        str | None, Parameter(help="Keep what the predictor learns here. [default: in ~/.local/state]")
    ] = None,
    router: Annotated[str | None, Parameter(help="least-loaded, round-robin, prefix or adaptive.")] = None,
    max_in_flight: Annotated[str | None, Parameter(help="Per backend, or auto. [default: auto]")] = None,
    log: Annotated[str | None, Parameter(help="Append every request to this .csv or .jsonl file.")] = None,
    observe_only: Annotated[bool | None, Parameter(help="Log and predict, but hold nothing back.")] = None,
    ask_usage: Annotated[bool | None, Parameter(help="Ask for exact token counts in OpenAI streams.")] = None,
    json: Json = False,
) -> None:
    import logging
    from contextlib import suppress

    import msgspec

    from queuecast.sched.proxy.config import load_config
    from queuecast.sched.proxy.process import serve
    from queuecast.sched.proxy.status import Status

    def announce(status: Status) -> None:
        up = sum(each.up for each in status.backends)
        line = (
            f"Listening on {status.url}: {status.policy}, {up} of {len(status.backends)} backends up"
            f"{', observing only' if status.observe_only else ''}."
        )
        print(msgspec.json.encode(status).decode() if json else line, flush=True)

    limit: int | str | None = max_in_flight
    with suppress(ValueError):
        limit = int(max_in_flight or "")
    shared = {"policy": policy, "predictor": predictor, "router": router, "max_in_flight": limit}
    own = {"host": host, "port": port, "log": log, "observe_only": observe_only, "ask_usage": ask_usage}
    shared["predictor_weights"], own["state"] = predictor_weights, state
    logging.basicConfig(format="%(asctime)s queuecast: %(message)s", level=logging.INFO)
    serve(partial(load_config, scenario, backend or (), _given(shared), _given(own)), announce)


def _given(flags: dict[str, object] | dict[str, int | str | None]) -> dict[str, object]:
    return {name: value for name, value in flags.items() if value is not None}
