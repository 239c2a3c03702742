"""Options that a job takes from an earlier run."""

from collections.abc import Iterable

from effselect.errors import require
from effselect.runs.record import Record
from effselect.runs.run import Run

# What a run's schema has settled.
ROLES = (
    "label",
    "preset",
    "time",
    "ignore",
    "numeric",
    "categorical",
    "multi_valued",
    "shared",
    "bins",
    "weight",
    "group",
)


def require_unchanged(names: Iterable[str], recorded: Record, run: Run, option: str) -> None:
    earlier = run.record["settings"]
    for name in names:
        require(
            recorded[name] == earlier.get(name, recorded[name]),
            f"--{name.replace('_', '-')} is {recorded[name]!r}, but {run.path} was made with {earlier.get(name)!r}. "
            f"Leave it out, or start afresh without {option}.",
        )
