"""`compress`: from a click log, or a run's model, to a model whose values have short codes or share rows."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from effselect.compression.options import CompressionOptions
from effselect.compression.search import Outcome, Problem, compressed
from effselect.dataset import Dataset, RowMap
from effselect.errors import GateError
from effselect.jobs import base_run, run_metrics
from effselect.jobs.options import CompressArguments
from effselect.jobs.packed_model import Candidates, PackedModel, Packer
from effselect.jobs.signatures import takes
from effselect.jobs.table_job import RunContents, TableJob
from effselect.learners.built_in import BuiltInLearner
from effselect.options import Given, picked
from effselect.reading.read import read
from effselect.reading.splits.events import later_validation_times
from effselect.runs.compressed_run import CompressedRun
from effselect.runs.compression_summary import BASE_FULL
from effselect.runs.figures import Bytes
from effselect.runs.gate_figures import bytes_gate
from effselect.runs.inheriting import earlier_run, require_unchanged
from effselect.runs.json_form import to_json
from effselect.runs.record import VOCABULARY
from effselect.runs.record_types import CompressRunRecord, TableRecord
from effselect.runs.values import candidate_values
from effselect.selection.holdout import set_aside
from effselect.selection.posterior import SHORT_CODES


@takes(CompressArguments)
def compress(options: Given) -> CompressedRun:
    """Train a model, or take that of `base`, give each value only the bits that it earns, and return the run.

    `data` and the options are as for `select`. `run.lookup` turns a value's key into its vector.
    """
    job = _CompressJob(options)
    return job.run(job.load)


class _CompressJob(TableJob):
    """In its `dataset` every value has an id, since the map can mistake a rare or unseen one for another."""

    kind = "compress"

    def __init__(self, options: Given) -> None:
        self.options = picked(CompressionOptions, options)
        self.base = base = earlier_run(options["base"], "--base", "cpu") if "base" in options else None
        settings = base_run.with_base_options(base, options) if base else options
        super().__init__(settings, **vars(self.options), base=base and str(base.path))
        self.reading = self.settings.data
        if base:
            require_unchanged(filter(options.__contains__, base_run.SETTLED), self.recorded, base, "--base")
            # The schema knows the time column, and under another seed the base's training rows would be held out.
            self.reading = replace(self.reading, time=None, seed=base.split_seed)
            if "model" not in base.typed_record.settings:
                del self.recorded["model"]

    def load(self, path: Path) -> CompressedRun:
        return CompressedRun(path, device=self.settings.hardware.device)

    def inputs(self) -> list[Path]:
        return [*super().inputs(), *([self.base.path] if self.base else [])]

    def read(self) -> str:
        base = self.base
        schema = base.encoder.schema if base else None
        self.dataset = read(self.settings.sources, self.reading, schema, every_value=True)
        return self.dataset.fingerprint + (f" from {base.checksum}" if base else "")

    def check(self) -> None:
        dataset, min_count = self.dataset, self.reading.min_count
        if self.base:
            self.dataset, self.times, self.may_overlap = base_run.unlearned_rows(dataset, self.base, self.settings)
            self.candidates, self.base_ids = base_run.base_candidates(dataset, self.base, min_count)
            return
        is_value = dataset.layout.value_mask()
        is_candidate = is_value & (dataset.occurrences >= min_count)
        self.require_candidates(int(is_candidate.sum()))
        values = candidate_values(dataset).filter(is_candidate[is_value])
        self.candidates = Candidates(values, RowMap.keeping(dataset.layout, is_candidate))
        self.times, self.may_overlap = later_validation_times(dataset), False

    def compute(self) -> RunContents:
        base, stage = self.base, self.workspace.stage
        with stage("read"):
            dataset = self.candidates.row_map.apply(self.dataset)
            stopping, judging = set_aside(dataset, self.times, self.reading.seed)
        if base:
            full = base_run.base_learner(base, self.base_ids, stopping, self.trainer)
        else:
            with stage("full"):
                full = BuiltInLearner.trained(stopping, self.trainer, "full model")
        with stage("compress"):
            problem = Problem(
                full=full,
                full_bytes=(base.predictor.model if base else full.model).table.nbytes,
                train=dataset.train,
                held_out=stopping.valid,
                judging=judging.rows,
                is_timed=judging.is_timed,
                prior=SHORT_CODES,
                needs_exact_rows=True,
            )
            packer = Packer(full, self.candidates, self.dataset)
            outcome = compressed(problem, self.options, packer)
            self._require_shippable(outcome)
            packed = outcome.packed or packer.exact()
        with stage("evaluate"):
            return self._contents(packed, outcome, dataset)

    def _require_shippable(self, outcome: Outcome[PackedModel]) -> None:
        details = {"gate": to_json(bytes_gate(outcome.verdict, outcome.trials))}
        if self.options.tolerance is not None and not outcome.verdict.passed:
            raise GateError(
                f"--size {self.options.size} misses the gate, and nothing was written: {outcome.verdict}. "
                "Allow more bytes, raise --max-auc-drop, or leave --size out to search for a size.",
                details,
            )
        if outcome.plan is None and self.base and any(self.base.layout.hashed):
            raise GateError(
                f"Nothing smaller than {self.base.path} could be shown to hold, and a lookup cannot keep its hashed "
                "rows as they are, so nothing was written. Use that run, or compress without --base.",
                details,
            )

    def _contents(self, packed: PackedModel, outcome: Outcome[PackedModel], dataset: Dataset) -> RunContents:
        base, full, lookup, source = self.base, packed.packer.full, packed.lookup, dataset.layout
        predictions = {"selected": run_metrics.held_out(packed, dataset), "full": run_metrics.held_out(full, dataset)}
        evaluation = run_metrics.evaluation_of(None if base else full, dataset, predictions)
        has_code = packed.code_bits > 0
        values = self.candidates.values.with_columns(kept=has_code[source.value_mask()])
        coded = RowMap.keeping(source, has_code, hashed=(0,) * len(source.sizes))
        common = self.table_record(coded, values, full.model, evaluation, in_source_ids=dataset)
        tables = packed.table_figures(base.layout if base else source)
        fields = [
            replace(usage, bytes_full=table.bytes_full, bytes_selected=table.bytes_selected)
            for usage, table in zip(common.fields, [tables[n] for n in source.field_vocabularies], strict=True)
        ]
        record = CompressRunRecord(
            **vars(replace(common, layout=packed.layout, fields=fields, bytes=self._bytes(common, packed.nbytes))),
            gate=bytes_gate(replace(outcome.verdict, size=packed.nbytes), outcome.trials),
            tables=tables,
            is_compressed=outcome.plan is not None,
            form=lookup.form,
            architecture=asdict(full.model.options),
            split_seed=self.reading.seed,
            may_overlap=self.may_overlap,
        )
        model = packed.model(packed.layout, np.zeros((packed.layout.table_rows, lookup.columns), np.float32))
        return RunContents(record, model, {VOCABULARY: packed.vocabulary(self.candidates.values)}, lookup)

    def _bytes(self, common: TableRecord, lookup: int) -> dict[str, Bytes]:
        earlier = self.base.typed_record.bytes if self.base else {}
        full = earlier.get("selected", common.bytes["full"])
        assert full.weights is not None
        sizes = {"full": full, "selected": Bytes(lookup, weights=full.weights - full.table + lookup, lookup=lookup)}
        return sizes | ({BASE_FULL: earlier["full"]} if earlier and earlier["full"].table > full.table else {})
