"""Options that a job takes from an earlier run."""

from collections.abc import Iterable

from effselect import ranks
from effselect.errors import require
from effselect.options import Place, flag
from effselect.runs.loading import opened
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


def opened_by_all(path: Place, option: str, device: str) -> Run:
    """The run that `option` names, which must be the same for every rank."""
    run = opened(path, device=device)
    ranks.require_same({f"its copy of the {option} run": run.checksum})
    return run


def earlier_run(path: Place, option: str, device: str) -> Run:
    """The run that `option` names, for a job that trains or judges on its rows."""
    run = opened_by_all(path, option, device)
    reason = "Its codes were learned from its training labels, which would leak into a model that is trained on them"
    if option == "--base":
        reason = "Compressing it again would add a second loss to the first"
    require(
        run.typed_record.kind != "compress",
        f"{option} {run.path} was written by compress. {reason}. Name a run of select, and compress last."
        + " To carry it forward, use compress --previous." * (option != "--vocabulary"),
    )
    return run


def require_unchanged(names: Iterable[str], recorded: JsonObject, run: Run, option: str) -> None:
    earlier = run.typed_record.settings
    for name in names:
        require(
            recorded[name] == earlier.get(name, recorded[name]),
            f"{flag(name)} is {recorded[name]!r}, but {run.path} was made with {earlier.get(name)!r}. "
            f"Leave it out, or start afresh without {option}.",
        )
