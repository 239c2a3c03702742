"""The parts of the record of `compare` and `study`. A field's name is its key in `run.json`."""

from collections.abc import Sequence
from dataclasses import dataclass

from effselect.runs.figures import LONE_LABEL
from effselect.runs.record import JsonObject


def heads_of(figures: JsonObject) -> dict[str, JsonObject]:
    """Each head's part of one cell's figures, which for one label is the whole."""
    return figures.get("heads") or {LONE_LABEL: figures}


@dataclass(frozen=True, kw_only=True)
class CellMeans:
    """One method at one budget with one backbone: means over the seeds."""

    method: str
    model: str
    keep: str
    auc: float | None = None
    logloss: float | None = None
    calibration: float | None = None
    """These three are for one label."""
    heads: dict[str, dict[str, float]] | None = None
    """For any other task: the same for each label, and `mse` and `rmse` for each number."""
    values: float
    budget: float
    parameters: float
    seconds: float
    scoring_seconds: float

    def of_head(self, head: str) -> JsonObject:
        return heads_of(vars(self))[head]

    def measure(self, head: str = LONE_LABEL) -> float:
        """A label's AUC, or a number's mean squared error."""
        figures = self.of_head(head)
        return figures["auc"] if "auc" in figures else figures["mse"]


@dataclass(frozen=True, kw_only=True)
class Difference:
    """`method` less `other` on the same test rows, for one head. A margin is half the width of the 95% interval."""

    model: str
    keep: str
    method: str
    other: str
    head: str | None = None
    """None where the task is one label."""
    auc: float | None = None
    auc_margin: float | None = None
    logloss: float | None = None
    logloss_margin: float | None = None
    mse: float | None = None
    mse_margin: float | None = None
    """A label has the first four, and a number these two."""
    distinct: bool

    @property
    def measure(self) -> tuple[float, float]:
        """The difference in AUC or in mean squared error, and its margin."""
        name = "mse" if self.auc is None else "auc"
        return getattr(self, name), getattr(self, f"{name}_margin")

    @property
    def better(self) -> str:
        return self.method if (self.measure[0] > 0) == (self.auc is not None) else self.other


@dataclass(frozen=True)
class Study:
    title: str
    about: str
    figures: list[str]
    cells: Sequence[tuple[str, str, str]]
    """Each is a method, a backbone and a budget."""
