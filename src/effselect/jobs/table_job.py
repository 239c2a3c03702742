"""What the jobs whose run holds a vocabulary have in common: their record and their files."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from effselect import ranks
from effselect.dataset import Dataset, RowMap
from effselect.files import save_tensors
from effselect.jobs import run_metrics
from effselect.jobs.config import absolute_sources
from effselect.jobs.training_job import TrainingJob
from effselect.lookup.table import Lookup
from effselect.models.click_model import ClickModel
from effselect.reading.read import rows_digest
from effselect.runs.figures import ValueCounts
from effselect.runs.outputs import write_parquet
from effselect.runs.record import FULL_MODEL, INTERACTIONS, LOOKUP, MODEL, REPORT, SCHEMA, SCORES
from effselect.runs.record_types import ONE_ROW, CompressRecord, InteractionsRecord, SelectRecord, TableRecord
from effselect.runs.report.compression import write_compression_report
from effselect.runs.report.interactions import write_interactions_report
from effselect.runs.report.selection import write_selection_report
from effselect.runs.run import Run
from effselect.runs.summary import summarised
from effselect.scoring.methods import require_able


@dataclass(frozen=True)
class RunContents:
    record: TableRecord
    model: ClickModel | None
    parquet_files: dict[str, pl.DataFrame]
    """By name: `SCORES`, `VOCABULARY` and any others."""
    lookup: Lookup | None = None
    """It takes the place of the model's table."""
    full_model: ClickModel | None = None
    """The one that the lookup was made from."""


class TableJob(TrainingJob[RunContents]):
    def load(self, path: Path) -> Run:
        return Run(path, device=self.settings.hardware.device)

    def check(self) -> None:
        super().check()
        require_able(self.settings.scoring.method, self.dataset.task)

    def table_record(
        self,
        row_map: RowMap,
        scores: pl.DataFrame,
        model: ClickModel | None,
        evaluation: run_metrics.Evaluation | None,
        full: ClickModel | None = None,
        in_source_ids: Dataset | None = None,
    ) -> TableRecord:
        """`full` is the model to state sizes against, where that is not `model` with every candidate.

        `in_source_ids` is the dataset in the ids that `row_map` starts from, where it was read in others.
        """
        dataset, layout, valid = self.dataset, row_map.layout, self.settings.data.valid
        columns = (model.options if model else self.settings.model).columns
        return TableRecord(
            **vars(self.training_record()),
            values=ValueCounts(len(scores), int(scores["kept"].sum()), sum(layout.hashed)),
            bytes=run_metrics.table_bytes(scores, layout, columns, model, full),
            **(vars(evaluation) if evaluation else {"metrics": {}}),
            fields=run_metrics.field_usage(in_source_ids or dataset, row_map, scores, columns),
            layout=layout,
            ranks=ranks.count(),
            days=[rows_digest(dataset)],
            data_digest=rows_digest(dataset, of_data=True),
            valid_files=(absolute_sources(valid) or []) if valid else None,
        )

    def write(self, outcome: RunContents, folder: Path) -> TableRecord:
        assert self.dataset.folder is not None
        record, files = summarised(outcome.record), outcome.parquet_files
        with self.workspace.stage("write"):
            for name, table in files.items():
                write_parquet(folder / name, table)
            shutil.copyfile(self.dataset.folder / SCHEMA, folder / SCHEMA)
            if outcome.model:
                record.seconds[ONE_ROW] = run_metrics.row_seconds(outcome.model)
                weights = outcome.model.state_dict()
                if outcome.lookup:
                    (folder / LOOKUP).write_bytes(outcome.lookup.to_bytes())
                    del weights["table"]
                save_tensors(folder / MODEL, weights)
            if outcome.full_model:
                save_tensors(folder / FULL_MODEL, outcome.full_model.state_dict())
        if isinstance(record, CompressRecord):
            write_compression_report(folder / REPORT, record)
        elif isinstance(record, InteractionsRecord):
            write_interactions_report(folder / REPORT, record, files[INTERACTIONS])
        else:
            assert isinstance(record, SelectRecord)
            write_selection_report(folder / REPORT, record, files[SCORES] if self.recorded["show_values"] else None)
        self.write_config(folder)
        return record
