"""A refresh's options: those given, and otherwise the previous run's. Any that it could not act on is refused."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from effselect.errors import InputError, require
from effselect.options import Given, options_of, picked
from effselect.reading.options import DataOptions, as_sources
from effselect.reading.read import input_files
from effselect.runs.inheriting import ROLES
from effselect.runs.inputs import named_sources
from effselect.runs.json_form import Absent
from effselect.runs.record import CONFIG, EVIDENCE, JsonObject
from effselect.runs.record_types import (
    RefreshableRecord,
)
from effselect.runs.run import Run
from effselect.scoring.options import ScoringOptions
from effselect.selection.budget import Budget

logger = logging.getLogger(__name__)

FROZEN = (*ROLES, "decimal", "time_format", "model", "dim", "hidden", "profile", *options_of(ScoringOptions))
"""The options that the previous model and its evidence depend on."""
NOT_INHERITED = ("previous", "base", "refit", "show_values", "device", "precision", "batch_size", "split")
TABLE_OPTIONS = ("keep", "always_keep", "min_per_field")


def require_refreshable(previous: Run) -> None:
    require(
        previous.typed_record.kind != "interactions",
        f"--previous {previous.path} was written by interactions, whose runs cannot be refreshed. Search again.",
    )
    require(
        previous.has(EVIDENCE), f"--previous {previous.path} has no model to carry on. Make it without --no-retrain."
    )


def require_no_refresh_options(given: Given) -> None:
    """For a job without `--previous`."""
    require("ageing" not in given, "--ageing applies only with --previous.")
    require(not given.get("accept_shift"), "--accept-shift applies only with --previous.")


def with_inherited(given: Given, previous: Run) -> Given:
    """Refuses the given options that a refresh could not act on."""
    require(
        given.get("retrain", True) and not given.get("refit"), "--previous goes with neither --no-retrain nor --refit."
    )
    require(
        "weight_decay" not in given,
        "--weight-decay does not apply with --previous: there, --ageing sets how fast rows shrink. Leave it out.",
    )
    require(
        given.get("split") != "time" or is_timed(previous),
        f"--split is time, but {previous.path} was not split by time. Leave it out, or start afresh with --time.",
    )
    options = _inherited(previous) | given | {"valid": _trusted_rows(given, previous), "weight_decay": None}
    if options.get("size") == "none":
        del options["size"]
    if "valid" not in given and options["valid"] and "data" in given and _valid_is_in_data(options):
        options["valid"] = None
    return options


def table_changes(recorded: JsonObject, previous: Run) -> list[str]:
    """The options that ask for a table which the previous model does not have."""
    earlier, inherited = previous.typed_record.settings, _inherited(previous)
    return [name for name in TABLE_OPTIONS if recorded[name] not in (earlier[name], inherited[name])]


def is_timed(run: Run) -> bool:
    """Whether its rows came with times, though a day with one date only is split at random."""
    deliveries = run.typed_record.deliveries if isinstance(run.typed_record, RefreshableRecord) else None
    return run.schema.split == "time" or bool(deliveries and deliveries[0]["times"])


def _inherited(previous: Run) -> dict[str, Any]:
    earlier, values = previous.typed_record.settings, previous.typed_record.values
    options = {name: value for name, value in earlier.items() if name not in NOT_INHERITED and value is not None}
    budget = Budget.parse(options["keep"]) if "keep" in options else None
    # A share would grow with the candidates, which pile up from day to day.
    is_share = budget is not None and budget.unit == "share" and budget.amount < 1
    # In a run that records no lookup, bytes were the table's alone, and its rows would not fit them now.
    is_of_table = (
        budget is not None and budget.unit == "bytes" and previous.typed_record.bytes["selected"].lookup is None
    )
    if budget is None or is_share or is_of_table:
        options["keep"] = str(max(values.kept + values.hashed, 1))
    return options


def _trusted_rows(given: Mapping[str, Any], previous: Run) -> Any:
    """`--valid`, or else the files that the previous run was given for it."""
    if "valid" in given:
        sources = as_sources(given["valid"])
        return None if all(isinstance(source, str) and source == "none" for source in sources) else given["valid"]
    stored = previous.typed_record.valid_files
    files = _configured_valid(previous) if stored is Absent.KEY else stored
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


def _valid_is_in_data(options: Given) -> bool:
    """Whether the inherited `--valid` files come as DATA, as where each run was validated on the following day."""
    plain = replace(picked(DataOptions, options), valid=None, test=None)
    try:
        files = {path.resolve() for path in input_files(options["valid"], plain)}
    except InputError as error:
        raise InputError(
            f"The --valid rows of {options['previous']} carry over, but cannot be read: {error} "
            "Give --valid, or --valid none to judge on a part of today's rows."
        ) from None
    if files <= {path.resolve() for path in input_files(options["data"], plain)}:
        logger.warning("The previous run's --valid rows are now in DATA, so a part of DATA judges in their place.")
        return True
    logger.info("--valid carries over, until --valid none is given: %s.", ", ".join(options["valid"]))
    return False
