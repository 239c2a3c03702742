"""`run.json` as one dataclass per kind of run.

A field's name is its key. A field that stored runs may lack has a default, so that they still open.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from effselect.dataset import Layout
from effselect.dataset.metrics import Estimate
from effselect.runs import figures
from effselect.runs.comparison_figures import CellMeans, Difference, Study
from effselect.runs.gate_figures import BytesGate, GateFigures
from effselect.runs.json_form import Absent, from_json
from effselect.runs.record import JsonObject

ONE_ROW = "one_row"
"""The latency lies among the `seconds`, as it differs between two runs that are otherwise the same."""


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    kind: str
    """The command that wrote the run."""
    settings: JsonObject
    """Its options, by name."""
    versions: dict[str, str]
    fingerprint: str
    summary: str = ""


@dataclass(frozen=True, kw_only=True)
class TrainingRecord(RunRecord):
    created: str | None = None
    """In ISO 8601 and UTC."""
    data: figures.Provenance | None = None
    rows: dict[str, int]
    positives: dict[str, Any]
    """Both are by split. Unless the task is one label, a split's positives are by label."""
    target_rows: dict[str, dict[str, int]] | None = None
    """Unless the task is one label: by split and head, the rows whose target is not missing."""
    seconds: dict[str, float]
    """By stage, and for a run with a model also `ONE_ROW`."""

    @property
    def stage_seconds(self) -> dict[str, float]:
        return {name: seconds for name, seconds in self.seconds.items() if name != ONE_ROW}

    @property
    def row_seconds(self) -> float | None:
        return self.seconds.get(ONE_ROW)

    def class_sizes(self, split: str) -> dict[str, tuple[int, int]]:
        """Each label's positives and negatives. Nothing for a split that is absent, or has no labels."""
        if split not in self.positives:
            return {}
        if self.target_rows is None:
            return {figures.LONE_LABEL: (self.positives[split], self.rows[split] - self.positives[split])}
        return {name: (count, self.target_rows[split][name] - count) for name, count in self.positives[split].items()}

    def is_label(self, head: str) -> bool:
        return head in self.class_sizes("train")

    @property
    def head_names(self) -> list[str]:
        return list(self.target_rows["train"]) if self.target_rows else [figures.LONE_LABEL]


@dataclass(frozen=True, kw_only=True)
class ModelRecord(TrainingRecord):
    """A smaller model's size and quality. Models are named `selected`, `full` and `previous`."""

    bytes: dict[str, figures.Bytes]
    metrics: Mapping[str, figures.ModelQuality | figures.ValidQuality | figures.TestQuality]
    test_auc_drop: Estimate | None = None
    test_drops: dict[str, Estimate] | None = None
    """Against the other model: the first for one label, and otherwise the second, with each head's `quality_drop`."""

    @property
    def test_metrics(self) -> dict[str, figures.SplitQuality]:
        return {name: splits.test for name, splits in self.metrics.items() if isinstance(splits, figures.TestQuality)}

    def drops_on_test(self) -> dict[str, Estimate]:
        return figures.by_name(self.test_auc_drop, self.test_drops)


@dataclass(frozen=True, kw_only=True)
class TableRecord(ModelRecord):
    """A run that holds a vocabulary."""

    values: figures.ValueCounts
    metrics: dict[str, figures.ModelQuality]
    training: figures.TrainingFigures | None = None
    fields: list[figures.FieldUsage]
    layout: Layout
    ranks: int = 1
    days: list[str]
    """A digest of the rows of each run in its chain of refreshes, the oldest first."""
    data_digest: str | None = None
    valid_files: list[str] | Absent | None = Absent.KEY
    """None without `--valid`, and empty where that was a table in memory."""


@dataclass(frozen=True, kw_only=True)
class RefreshableRecord(TableRecord):
    history: list[JsonObject] | None = None
    deliveries: list[JsonObject] | None = None
    """These two are for the next refresh, which alone reads them."""


@dataclass(frozen=True, kw_only=True)
class SelectRecord(RefreshableRecord):
    gate: GateFigures | None
    estimated_auc_drop: Estimate | None = None
    estimated_drops: dict[str, Estimate] | None = None
    """Without a gate: the first for one label, and otherwise the second, with each head's `quality_drop`."""

    def estimates(self) -> dict[str, Estimate]:
        return figures.by_name(self.estimated_auc_drop, self.estimated_drops)


@dataclass(frozen=True, kw_only=True)
class DailyFigures:
    """Of a job with `--previous`."""

    changes: figures.TableChanges
    left_out_rows: dict[str, int] = field(default_factory=dict)
    accepted_shifts: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class RefreshRecord(DailyFigures, SelectRecord):
    gate: GateFigures


@dataclass(frozen=True, kw_only=True)
class SearchFigures:
    kept: dict[str, int]
    """How many combinations, by order."""
    trials: list[JsonObject]
    search: list[JsonObject]
    order_priority: float | None


@dataclass(frozen=True, kw_only=True)
class InteractionsRecord(TableRecord):
    gate: None
    models: list[figures.ServingFigures]
    """The model of interactions, then the baselines."""
    architecture: JsonObject
    """The fields of `InteractionModel`."""
    interactions: SearchFigures
    split_seed: int | None = None
    may_overlap: bool = False


@dataclass(frozen=True, kw_only=True)
class CompressRecord(ModelRecord):
    """What `compress_model` gives. Its `rows`, `positives` and `metrics` hold only what its examples show."""

    gate: BytesGate
    tables: list[figures.TableCodes]
    is_compressed: bool
    """False where nothing smaller could be proved, so that the full model is kept exactly."""
    is_labelled: bool = True
    """False where the gate had no labels, so that its figures are the full model's expectation, and no proof."""
    expected_test_drops: dict[str, Estimate] | None = None
    """Where the test examples have no labels: by head, the `quality_drop` that the full model expects on them."""
    left_whole: dict[str, str] | None = None
    """A user's tables that could not be compressed, each with the reason. `bytes` has them under `weights` alone."""

    def is_label(self, head: str) -> bool:
        return self.gate.heads is None or self.gate.heads[head].auc_drop is not None

    @property
    def head_names(self) -> list[str]:
        return list(self.gate.heads or [figures.LONE_LABEL])


@dataclass(frozen=True, kw_only=True)
class UncompressedFigures:
    """What `TableRecord` says otherwise of the model that was compressed."""

    layout: Layout
    days: list[str]


@dataclass(frozen=True, kw_only=True)
class CompressRunRecord(RefreshableRecord, CompressRecord):
    """What `compress` gives. Its `layout` has the shared rows as its values, and in the form `codes` none."""

    form: str
    """Of the lookup. It is `rows` where the full model is kept, whichever was asked for."""
    architecture: JsonObject
    """The fields of the model's options."""
    split_seed: int
    may_overlap: bool = False
    uncompressed: UncompressedFigures


@dataclass(frozen=True, kw_only=True)
class DailyCompressRecord(DailyFigures, CompressRunRecord):
    """What `compress --previous` gives. Its `changes` are those of the full model's table."""

    refresh_gate: GateFigures
    """On the refreshed full model against the previous one, which stays unless this has `passed`."""


@dataclass(frozen=True, kw_only=True)
class CompareRecord(TrainingRecord):
    means: list[CellMeans]
    differences: list[Difference]

    def differences_for(self, head: str) -> list[Difference]:
        return [gap for gap in self.differences if (gap.head or figures.LONE_LABEL) == head]

    def against_full(self, head: str = figures.LONE_LABEL) -> dict[tuple[str, str, str], Difference]:
        """By method, backbone and budget."""
        return {(gap.method, gap.model, gap.keep): gap for gap in self.differences_for(head) if gap.other == "full"}


@dataclass(frozen=True, kw_only=True)
class StudyRecord(CompareRecord):
    studies: list[Study]
    embedding_map: list[JsonObject] | None = None
    warmup_samples: list[JsonObject] | None = None


@dataclass(frozen=True, kw_only=True)
class ExportRecord(RunRecord):
    vocabularies: JsonObject
    fuxictr: JsonObject | None = None
    int8: figures.Int8Figures | None = None
    onnx: JsonObject | None = None
    lookup: JsonObject | None = None


_TYPES: dict[str, type[RunRecord]] = {
    "select": SelectRecord,
    "interactions": InteractionsRecord,
    "compare": CompareRecord,
    "study": StudyRecord,
    "export": ExportRecord,
}


def typed(stored: JsonObject) -> RunRecord:
    """A refresh is written by `select --previous`, so its kind is `select` too. A user's own model has no layout."""
    is_daily = "previous" in stored["settings"]
    if stored["kind"] == "compress":
        of_log = DailyCompressRecord if is_daily else CompressRunRecord
        return from_json(of_log if "layout" in stored else CompressRecord, stored)
    return from_json(RefreshRecord if is_daily else _TYPES[stored["kind"]], stored)
