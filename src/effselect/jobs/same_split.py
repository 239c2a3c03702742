"""Reading rows as an earlier run did, so that those which it learned from are not held out."""

from collections.abc import Mapping
from typing import Any

from effselect.dataset import Dataset
from effselect.errors import require
from effselect.jobs.config import absolute_sources
from effselect.reading.read import rows_digest
from effselect.runs.inheriting import ROLES
from effselect.runs.inputs import named_sources
from effselect.runs.run import Run

INHERITED = (*ROLES, "split", "min_count", "encoding", "separator", "quoting", "decimal", "time_format", "seed")


def inherited_options(source: Run, given: Mapping[str, Any]) -> dict[str, Any]:
    """On the run's own DATA, also its validation and test files: rows cut from DATA have chosen its vocabulary."""
    options = {name: value for name in INHERITED if (value := source.typed_record.settings.get(name)) is not None}
    stored = named_sources(source.snapshot)
    return options | stored if "data" in stored and stored["data"] == absolute_sources(given.get("data")) else options


def has_own_rows(dataset: Dataset, source: Run) -> bool:
    """Whether the run was made from these very rows, with the same ones given for validation and testing."""
    record = source.typed_record
    return rows_digest(dataset) == record.days[-1] and record.data_digest in (None, rows_digest(dataset, of_data=True))


def may_overlap(dataset: Dataset, source: Run) -> bool:
    """Whether test rows cut from DATA may have chosen the vocabulary. Where they surely have, they are refused."""
    days, rows = source.typed_record.days, rows_digest(dataset)
    is_same_data = rows_digest(dataset, of_data=True) == source.typed_record.data_digest
    if is_same_data and rows == days[-1]:
        return False
    require(
        not is_same_data and rows not in days,
        f"The vocabulary of {source.path} was chosen on these rows under another split, so no test rows can be cut "
        "from them. Give the --valid and --test that it was made with, or other rows as --test.",
    )
    return True
