"""`queuecast simulate`."""

from queuecast.cli.flags import SIMULATE_FLAGS, read_line
from queuecast.cli.output import print_json
from queuecast.cli.running import run_and_log
from queuecast.scenario.load import load_scenario


def run(words: list[str]) -> None:
    line = read_line(words, sweeps=False, own=SIMULATE_FLAGS)
    scenario = load_scenario(line.scenario, line.settings)
    (result,) = run_and_log([scenario], list(line.options.values()))
    if line.json:
        print_json(result.to_dict())
    else:
        from queuecast.cli.report import print_result

        print_result(result)
