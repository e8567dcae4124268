"""Flags that several commands have, whether Cyclopts reads them or `flags.py` does."""

from queuecast.files.errors import InputError, shown

JOBS_HELP = "Processes to run at once; by default one for each core."
RAY_HELP = "Run on a Ray cluster: its address, auto or local."
REPORT_HELP = "Save the answer and its charts, as one .html file."
COLUMNS_HELP = (
    "For a trace in a format of your own: input_tokens=THEIRS,output_tokens=THEIRS,arrival_s=THEIRS."
)


def parse_columns(text: str | None) -> dict[str, str]:
    columns = {}
    for pair in text.split(",") if text else ():
        ours, equals, theirs = pair.partition("=")
        if not equals:
            raise InputError(
                f"--columns has {shown(pair)}; expected OURS=THEIRS, as in input_tokens=prompt_len."
            )
        columns[ours.strip()] = theirs.strip()
    return columns
