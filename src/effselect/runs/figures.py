"""The parts of a run's record. A field's name is its key in `run.json`."""

from collections.abc import Sequence
from dataclasses import dataclass

from effselect.dataset.metrics import Estimate
from effselect.runs.json_form import Absent
from effselect.training.history import Check

LONE_LABEL = ""
"""Stands for the head's name where the task is one label, whose figures are stored without it."""


def by_name(of_lone_label: Estimate | None, by_head: dict[str, Estimate] | None) -> dict[str, Estimate]:
    """Whichever of the two is stored."""
    return {LONE_LABEL: of_lone_label} if of_lone_label else by_head or {}


@dataclass(frozen=True)
class Quality:
    """One model on one split, for a label."""

    auc: float
    auc_error: float
    logloss: float
    calibration: float
    calibration_curve: list[tuple[float, float]]
    group_auc: float | Absent | None = Absent.KEY
    """Absent without `--group`, and None where no group holds both classes."""

    @property
    def heads(self) -> "dict[str, Quality | NumericQuality]":
        return {LONE_LABEL: self}


@dataclass(frozen=True)
class NumericQuality:
    """The same for a number, in the user's units."""

    mse: float
    mse_error: float
    rmse: float
    mae: float
    bias: float
    """The mean prediction less the mean target."""
    r2: float | None
    """The share of the targets' variance that is explained. None where they are all alike."""
    calibration_curve: list[tuple[float, float]]


@dataclass(frozen=True)
class HeadQualities:
    """One model on one split, where the task is anything but one label."""

    heads: dict[str, Quality | NumericQuality]


SplitQuality = Quality | HeadQualities
"""Either has `heads`."""


@dataclass(frozen=True)
class ValidQuality:
    """Of a user's model that came without test examples."""

    valid: SplitQuality


@dataclass(frozen=True)
class TestQuality:
    """Of a user's model whose test examples alone have labels."""

    test: SplitQuality


@dataclass(frozen=True)
class ModelQuality(TestQuality, ValidQuality):
    """On both splits."""


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What a job was given."""

    sources: dict[str, list[str]]
    """For `data`, and any `valid` and `test`: the files, folders and globs as they were named."""
    targets: dict[str, str]
    columns: dict[str, str]
    """These two hold each column's role, in words. The second has all columns but the targets."""
    split: str
    periods: dict[str, tuple[str, str]]
    """By split, the first and last time. Empty where the rows have none."""


@dataclass(frozen=True)
class TrainingFigures:
    device: str
    precision: str
    rows_per_second: float
    best_epoch: float
    curve: list[Check]


@dataclass(frozen=True)
class ValueCounts:
    candidates: int
    kept: int
    hashed: int


@dataclass(frozen=True)
class Bytes:
    table: int
    vocabulary: int | None = None
    weights: int | None = None
    """All of them, the table's included. None where no model was trained."""
    lookup: int | None = None
    """All that turns a raw value into its vector, as a bundle stores it.

    Of a compressed model it is exact, and `table` equals it. Of any other it is reckoned from the numbers of rows.
    """

    @property
    def total(self) -> int:
        """All that serving needs: the lookup and any dense weights. Older runs have a vocabulary in its place."""
        weights = self.weights or self.table
        return weights + (self.vocabulary or 0) if self.lookup is None else weights - self.table + self.lookup


@dataclass(frozen=True)
class FieldUsage:
    name: str
    vocabulary: str
    candidates: int
    kept: int
    hashed: int
    traffic_kept: float
    """The share of the training examples' values that keep a row."""
    valid_oov_share: float
    bytes_full: int | None = None
    bytes_selected: int | None = None
    """Of its vocabulary's table rows."""
    score_share: float | None = None
    """Its vocabulary's part of the score of all kept values. None where no kept value scores above 0."""


@dataclass(frozen=True, kw_only=True)
class TableCodes:
    """How one vocabulary, or one table of a user's, was compressed."""

    name: str
    values: int
    coded: int
    """The values that have a code. The others get the vector of unknown values."""
    mean_bits: float
    """Per coded value, its prefix included."""
    shared_rows: int | None = None
    """In the form `rows`, with that of unknown values."""
    bytes_full: int
    bytes_selected: int


@dataclass(frozen=True)
class TableChanges:
    """How many values entered and left the table in a refresh."""

    entered: int
    left: int
    free_rows: int = 0
    returned_fields: Sequence[str] = ()
    """Those that had no kept value before, and have some now."""


@dataclass(frozen=True)
class ServingFigures:
    """A model's test quality, size and speed."""

    name: str
    auc: float
    logloss: float
    bytes: Bytes
    predicted_rows_per_second: float
    training_seconds: float
    curve: list[Check]


@dataclass(frozen=True, kw_only=True)
class Int8Figures:
    rows: int
    auc: float | None = None
    auc_drop: Estimate | None = None
    """These two are for one label."""
    heads: dict[str, Quality | NumericQuality] | None = None
    drops: dict[str, Estimate] | None = None
    """These two are for any other task: each head's quality in int8, and its `quality_drop`."""
    bytes_before: int
    bytes_after: int
