"""`compress --previous`: yesterday's full model, carried forward over today's rows and compressed again."""

from dataclasses import replace

import numpy as np

from effselect.compression.options import CompressionOptions
from effselect.errors import require
from effselect.jobs.compress_job import CompressJob
from effselect.jobs.daily_job import AcceptedDay, DailyJob, Update
from effselect.jobs.full_model import FullModel
from effselect.jobs.options import CompressArguments
from effselect.jobs.table_job import RunContents
from effselect.options import Given, options_of, picked
from effselect.refresh import table
from effselect.refresh.inherited_options import FROZEN, require_refreshable, with_inherited
from effselect.refresh.options import RefreshOptions
from effselect.runs.compressed_run import CompressedRun
from effselect.runs.inheriting import opened_by_all, require_unchanged
from effselect.runs.record import EVIDENCE
from effselect.runs.record_types import DailyCompressRecord
from effselect.runs.run import Run


class DailyCompressJob(DailyJob, CompressJob):
    def __init__(self, given: Given) -> None:
        require(
            "base" not in given,
            "--base and --previous each name the model to start from. Give --base to compress a model as it is, "
            "or --previous to carry it forward over DATA first.",
        )
        self.previous = previous = _full_model_of(given)
        known = options_of(CompressArguments)
        options = {name: value for name, value in with_inherited(given, previous).items() if name in known}
        self.refresh, self.options = picked(RefreshOptions, options), picked(CompressionOptions, options)
        super().__init__(
            options, **vars(self.options), base=None, ageing=self.refresh.ageing, previous=str(previous.path)
        )
        require_unchanged(filter(known.__contains__, FROZEN), self.recorded, previous, "--previous")
        self.split_seed = self.settings.data.seed

    def compute(self) -> RunContents:
        previous, day = self.previous, self.accepted_day()
        update = self._full_model_updated(day)
        kept, model = table.kept_values(update.values), update.learner.model
        full = FullModel(model, table.vocabulary_of(kept), self.days, day.state)
        contents = self.compressed_run(full, *self.in_own_ids(full, day.valid_times), day.valid_times, update.learner)
        record = DailyCompressRecord(
            **vars(replace(contents.record, days=self.days)),
            refresh_gate=update.gate,
            changes=table.changes(kept, model.layout, previous.layout, len(previous.vocabulary)),
            left_out_rows=day.left_out_rows,
            accepted_shifts=day.shifts,
        )
        return replace(contents, record=record)

    def _full_model_updated(self, day: AcceptedDay) -> Update:
        """Every value in use gets a row, so hashed rows are left behind. The rows that judge sizes do not calibrate."""
        values, earlier = table.with_rows_for_all(day.candidates), self.previous.layout
        layout = replace(table.next_layout(values, earlier), hashed=(0,) * len(earlier.sizes))
        valid, (stopping, _) = self.dataset.valid, self.halved(self.dataset, day.valid_times)
        assert stopping.valid.selected is not None
        stored_rows = np.arange(len(valid)) if valid.selected is None else valid.selected
        calibrating = np.isin(stored_rows, stopping.valid.selected)
        return self.updated(day, values, layout, calibrating, self.options.max_auc_drop)


def _full_model_of(given: Given) -> Run:
    run = opened_by_all(given["previous"], "--previous", given.get("device", "auto"))
    if not isinstance(run, CompressedRun):
        require_refreshable(run)
        return run
    require(
        run.has(EVIDENCE),
        f"--previous {run.path} holds a model of interactions, which cannot be refreshed. "
        "Search again, and compress that run with --base.",
    )
    return run.uncompressed
