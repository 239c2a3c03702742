"""`compress`: from a click log, or a run's model, to a model whose values have short codes or share rows."""

from dataclasses import replace
from pathlib import Path

from effselect.compression.options import CompressionOptions
from effselect.dataset import RowMap
from effselect.jobs import base_run
from effselect.jobs.compress_job import CompressJob
from effselect.jobs.daily_compress import DailyCompressJob
from effselect.jobs.full_model import FullModel
from effselect.jobs.options import CompressArguments
from effselect.jobs.packed_model import Candidates
from effselect.jobs.signatures import takes
from effselect.jobs.table_job import RunContents
from effselect.learners.built_in import BuiltInLearner
from effselect.options import Given, picked
from effselect.reading.read import read, rows_digest
from effselect.reading.sources import inputs_by_split
from effselect.reading.splits.events import later_validation_times
from effselect.refresh.first_run import first_state, stored_state
from effselect.refresh.inherited_options import require_no_refresh_options
from effselect.runs.compressed_run import CompressedRun
from effselect.runs.compression_summary import BASE_FULL
from effselect.runs.inheriting import earlier_run, require_unchanged
from effselect.runs.record import EVIDENCE
from effselect.runs.record_types import CompressRunRecord
from effselect.runs.values import candidate_values, vocabulary_table


@takes(CompressArguments)
def compress(options: Given) -> CompressedRun:
    """Give each value of a model only the bits that it earns, and return the run.

    The model is trained on `data`, is that of `base`, or is the full one of `previous`, carried forward over `data`.
    `data` and the options are as for `select`. `run.lookup` turns a value's key into its vector.
    """
    if "previous" in options:
        job: CompressJob = DailyCompressJob(options)
    else:
        require_no_refresh_options(options)
        job = _BaseJob(options) if "base" in options else _FirstJob(options)
    return job.run(job.load)


class _FirstJob(CompressJob):
    def __init__(self, options: Given) -> None:
        self.options = picked(CompressionOptions, options)
        super().__init__(options, **vars(self.options), base=None)
        self.split_seed = self.settings.data.seed

    def read(self) -> str:
        self.dataset = read(self.settings.sources, self.settings.data, every_value=True)
        return self.dataset.fingerprint

    def check(self) -> None:
        self.is_candidate = self.dataset.layout.value_mask() & (
            self.dataset.occurrences >= self.settings.data.min_count
        )
        self.require_candidates(int(self.is_candidate.sum()))

    def compute(self) -> RunContents:
        dataset, stage = self.dataset, self.workspace.stage
        with stage("read"):
            values = candidate_values(dataset).filter(self.is_candidate[dataset.layout.value_mask()])
            row_map, times = RowMap.keeping(dataset.layout, self.is_candidate), later_validation_times(dataset)
            stopping, _ = self.halved(row_map.apply(dataset), times)
        with stage("full"):
            learner = BuiltInLearner.trained(stopping, self.trainer, "full model")
        with stage("evidence"):
            as_read = replace(learner, row_map=row_map, dataset=dataset)
            given = inputs_by_split(self.settings.sources, self.settings.data)
            state = first_state(as_read, dataset, as_read.predict(dataset.valid), given)
        vocabulary = vocabulary_table(values.with_columns(kept=True))
        full = FullModel(learner.model, vocabulary, [rows_digest(dataset)], state)
        return self.compressed_run(full, learner, Candidates(values, row_map), times, learner)


class _BaseJob(CompressJob):
    def __init__(self, options: Given) -> None:
        self.options = picked(CompressionOptions, options)
        self.base = base = earlier_run(options["base"], "--base", "cpu")
        super().__init__(base_run.with_base_options(base, options), **vars(self.options), base=str(base.path))
        require_unchanged(filter(options.__contains__, base_run.SETTLED), self.recorded, base, "--base")
        self.split_seed = base.split_seed
        if "model" not in base.typed_record.settings:
            del self.recorded["model"]

    def inputs(self) -> list[Path]:
        return [*super().inputs(), self.base.path]

    def read(self) -> str:
        # The schema knows the time column, and under another seed the base's training rows would be held out.
        reading = replace(self.settings.data, time=None, seed=self.split_seed)
        self.dataset = read(self.settings.sources, reading, self.base.encoder.schema, every_value=True)
        return f"{self.dataset.fingerprint} from {self.base.checksum}"

    def check(self) -> None:
        self.dataset, self.times, self.may_overlap = base_run.unlearned_rows(self.dataset, self.base, self.settings)

    def compute(self) -> RunContents:
        base, earlier = self.base, self.base.typed_record
        state = stored_state(base) if base.has(EVIDENCE) else None
        full = FullModel(base.predictor.model, base.vocabulary, earlier.days, state)
        contents = self.compressed_run(full, *self.in_own_ids(full, self.times), self.times, None)
        assert isinstance(contents.record, CompressRunRecord)
        sizes = contents.record.bytes | {
            "full": replace(earlier.bytes["selected"], lookup=contents.record.bytes["full"].lookup)
        }
        if earlier.bytes["full"].table > sizes["full"].table:
            sizes[BASE_FULL] = earlier.bytes["full"]
        return replace(contents, record=replace(contents.record, bytes=sizes, may_overlap=self.may_overlap))
