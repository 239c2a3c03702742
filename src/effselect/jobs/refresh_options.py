"""A refresh's options: those given, and otherwise the previous run's. Any that it could not act on is refused."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from effselect.errors import InputError, require
from effselect.jobs.inheriting import ROLES, require_unchanged
from effselect.jobs.settings import Settings, picked
from effselect.reading.options import as_sources
from effselect.reading.read import input_files
from effselect.runs.inputs import named_sources
from effselect.runs.record import CONFIG, Record
from effselect.runs.run import Run
from effselect.scoring.options import ScoringOptions
from effselect.selection.budget import Budget
from effselect.selection.options import SelectionOptions

logger = logging.getLogger(__name__)

DEFAULT_AGEING = 0.98
METHOD = tuple(field.name for field in fields(ScoringOptions))
FROZEN = (*ROLES, "decimal", "time_format", "model", "dim", "hidden", "profile", *METHOD)
NOT_INHERITED = ("previous", "refit", "show_values", "device", "precision", "batch_size", "split")
TABLE_OPTIONS = ("keep", "always_keep", "min_per_field")


@dataclass(frozen=True)
class RefreshOptions:
    settings: Settings
    selection: SelectionOptions
    ageing: float
    accept_shift: bool
    recorded: Record
    table_changes: list[str]
    """The options that ask for a table which the previous model does not have."""

    @classmethod
    def of(cls, given: Mapping[str, Any], previous: Run) -> Self:
        earlier, inherited = previous.record["settings"], _inherited(previous)
        options = inherited | dict(given)
        options.update(valid=_trusted_rows(given, previous), weight_decay=None)
        settings, selection = Settings.of(options), picked(SelectionOptions, options)
        require(selection.retrain and not selection.refit, "--previous goes with neither --no-retrain nor --refit.")
        require(0 < options["ageing"] <= 1, f"--ageing is {options['ageing']}; give a share above 0, up to 1.")
        require(
            "weight_decay" not in given,
            "--weight-decay does not apply with --previous: there, --ageing sets how fast rows shrink. Leave it out.",
        )
        require(
            given.get("split") != "time" or is_timed(previous),
            f"--split is time, but {previous.path} was not split by time. Leave it out, or start afresh with --time.",
        )
        recorded = settings.recorded(
            "select",
            **asdict(selection),
            show_values=options.get("show_values", False),
            ageing=options["ageing"],
            previous=str(previous.path),
        )
        require_unchanged(FROZEN, recorded, previous, "--previous")
        if "valid" not in given and settings.data.valid:
            settings = _with_carried_valid(settings, previous)
        changed = [name for name in TABLE_OPTIONS if recorded[name] not in (earlier[name], inherited[name])]
        return cls(settings, selection, options["ageing"], given.get("accept_shift", False), recorded, changed)


def is_timed(run: Run) -> bool:
    """Whether its rows came with times, though a day with one date only is split at random."""
    return run.schema.split == "time" or any(delivery["times"] for delivery in run.record.get("deliveries", [])[:1])


def _inherited(previous: Run) -> dict[str, Any]:
    earlier, values = previous.record["settings"], previous.record["values"]
    options = {name: value for name, value in earlier.items() if name not in NOT_INHERITED and value is not None}
    budget = Budget.parse(options["keep"]) if "keep" in options else None
    if budget is None or (budget.unit == "share" and budget.amount < 1):
        # A share would grow with the candidates, which pile up from day to day.
        options["keep"] = str(max(values["kept"] + values["hashed"], 1))
    return {"ageing": DEFAULT_AGEING} | options


def _trusted_rows(given: Mapping[str, Any], previous: Run) -> Any:
    """`--valid`, or else the files that the previous run was given for it."""
    if "valid" in given:
        sources = as_sources(given["valid"])
        return None if all(isinstance(source, str) and source == "none" for source in sources) else given["valid"]
    files = previous.record["valid_files"] if "valid_files" in previous.record else _configured_valid(previous)
    require(
        files != [],
        f"The --valid rows of {previous.path} were a table in memory, which a run does not store. "
        "Give it again, or give valid='none' to judge on a part of today's rows.",
    )
    return files


def _configured_valid(run: Run) -> list[str] | None:
    """`valid_files` for a run that has them in its TOML file alone."""
    config = run.path / CONFIG
    if config.exists() and "# `valid` was a table in memory" in config.read_text(encoding="utf-8"):
        return []
    return named_sources(run.snapshot).get("valid")


def _with_carried_valid(settings: Settings, previous: Run) -> Settings:
    """Without `--valid` once its files come as DATA, as where each run was validated on the following day."""
    plain = replace(settings.data, valid=None, test=None)
    try:
        files = {path.resolve() for path in input_files(settings.data.valid, plain)}
    except InputError as error:
        raise InputError(
            f"The --valid rows of {previous.path} carry over, but cannot be read: {error} "
            "Give --valid, or --valid none to judge on a part of today's rows."
        ) from None
    if files <= {path.resolve() for path in input_files(settings.sources, plain)}:
        logger.warning("The previous run's --valid rows are now in DATA, so a part of DATA judges in their place.")
        return replace(settings, data=replace(settings.data, valid=None))
    logger.info("--valid carries over, until --valid none is given: %s.", ", ".join(settings.data.valid))
    return settings
