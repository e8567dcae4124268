"""What the readers of CSV, JSON and Parquet hand to the table: cells as text, a batch of rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from queuecast.files.errors import InputError

BATCH_ROWS = 1024
MAX_ROWS = 50_000_000
MAX_COLUMNS = 2_000
COMMENT_MARKS = ("#", "//", "```")


@dataclass(frozen=True, slots=True)
class Batch:
    columns: list[tuple[str, Sequence[str]]]
    """Each column's name and cells. A cell with no value is ""."""
    places: Sequence[int]
    """Each row's line or, where lines mean nothing, its number."""


@dataclass(slots=True)
class Source:
    """What a reader learns of a file as it goes."""

    path: str
    place_word: str = "line"
    decimal_mark: str | None = "."
    """None where nothing says whether it is a point or a comma."""
    is_csv: bool = False
    free_text: bool = False
    """A cell may begin like a comment, or read "Total", and be data all the same."""
    notes: list[str] = field(default_factory=list)

    def note_torn(self, line: int) -> None:
        self.notes.append(f"The last line ({line:,}) of {self.path} was cut short, and is left out.")


def too_many_cells(path: str) -> InputError:
    return InputError(f"{path} has more than {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns. Use a part of it.")


def name_key(name: str) -> str:
    """What is left of a column's name without case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))
