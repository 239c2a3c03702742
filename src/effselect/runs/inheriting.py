"""Options that a job takes from an earlier run."""

from collections.abc import Iterable

from effselect.errors import require
from effselect.options import flag
from effselect.runs.record import JsonObject
from effselect.runs.run import Run

# What a run's schema has settled.
ROLES = (
    "label",
    "regression",
    "positive_from",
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


def require_unchanged(names: Iterable[str], recorded: JsonObject, run: Run, option: str) -> None:
    earlier = run.typed_record.settings
    for name in names:
        require(
            recorded[name] == earlier.get(name, recorded[name]),
            f"{flag(name)} is {recorded[name]!r}, but {run.path} was made with {earlier.get(name)!r}. "
            f"Leave it out, or start afresh without {option}.",
        )
