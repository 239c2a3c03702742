"""`select --previous`: yesterday's run, carried forward over today's rows."""

from dataclasses import replace

import polars as pl

from effselect.errors import GateError
from effselect.jobs import run_metrics
from effselect.jobs.daily_job import DailyJob
from effselect.jobs.table_job import RunContents
from effselect.options import Given, flag, picked
from effselect.refresh import table
from effselect.refresh.inherited_options import FROZEN, require_refreshable, table_changes, with_inherited
from effselect.refresh.options import RefreshOptions
from effselect.refresh.replacement import calibration_mask
from effselect.runs.gate_figures import GateFigures
from effselect.runs.inheriting import earlier_run, require_unchanged
from effselect.runs.json_form import to_json
from effselect.runs.record import SCORES, VOCABULARY
from effselect.runs.record_types import RefreshRecord
from effselect.selection.options import SelectionOptions


class RefreshJob(DailyJob):
    kind = "select"

    def __init__(self, given: Given) -> None:
        self.previous = previous = earlier_run(given["previous"], "--previous", given.get("device", "auto"))
        require_refreshable(previous)
        options = with_inherited(given, previous)
        self.refresh, self.selection = picked(RefreshOptions, options), picked(SelectionOptions, options)
        super().__init__(options, **vars(self.selection), ageing=self.refresh.ageing, previous=str(previous.path))
        require_unchanged(FROZEN, self.recorded, previous, "--previous")

    def compute(self) -> RunContents:
        previous, day, stage = self.previous, self.accepted_day(), self.workspace.stage
        with stage("score"):
            values = table.with_next_rows(day.candidates, previous.layout, self.selection, self.settings.model.columns)
        layout = table.next_layout(values, previous.layout)
        calibrating = calibration_mask(self.dataset.valid, self.trainer.seed)
        values, trained, before, after, gate = self.updated(
            day, values, layout, calibrating, self.selection.max_auc_drop
        )
        self._require_asked_table(gate)
        with stage("evaluate"):
            evaluation = run_metrics.evaluation_of(trained, self.dataset, {"selected": after, "previous": before})
        kept = table.kept_values(values)
        scores = values.select("field", "value", "count", "score", kept=pl.col("next_row") > 0)
        common = self.table_record(trained.row_map, scores, trained.model, evaluation)
        record = RefreshRecord(
            **vars(replace(common, days=self.days)),
            gate=gate,
            changes=table.changes(kept, common.layout, previous.layout, len(previous.vocabulary)),
            history=day.state.history,
            deliveries=day.state.learned.deliveries,
            left_out_rows=day.left_out_rows,
            accepted_shifts=day.shifts,
        )
        files = {SCORES: scores, VOCABULARY: table.vocabulary_of(kept)}
        return RunContents(record, trained.model, files | day.state.parquet_files())

    def _require_asked_table(self, gate: GateFigures) -> None:
        if not gate.passed and (asked := table_changes(self.recorded, self.previous)):
            raise GateError(
                f"{flag(asked[0])} asks for another table, but the held-out rows do not show that its "
                f"model is no worse than that of {self.previous.path}, and nothing was written: {gate.reason}. "
                "Give more rows, leave the option out, or raise --max-auc-drop.",
                {"gate": to_json(gate)},
            )
