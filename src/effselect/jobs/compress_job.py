"""What every job of `compress` does once it has a full model."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from effselect.compression.options import CompressionOptions
from effselect.compression.search import Outcome, Problem, compressed
from effselect.dataset import Dataset, Layout, RowMap
from effselect.errors import GateError
from effselect.jobs import run_metrics
from effselect.jobs.full_model import FullModel, candidates_of, learner_of
from effselect.jobs.packed_model import Candidates, PackedModel, Packer
from effselect.jobs.table_job import RunContents, TableJob
from effselect.learners.built_in import BuiltInLearner
from effselect.runs.compressed_run import CompressedRun
from effselect.runs.figures import Bytes
from effselect.runs.gate_figures import bytes_gate
from effselect.runs.json_form import to_json
from effselect.runs.record import FULL_VOCABULARY, VOCABULARY
from effselect.runs.record_types import CompressRunRecord, UncompressedFigures
from effselect.selection.holdout import Judging, set_aside
from effselect.selection.posterior import SHORT_CODES


class CompressJob(TableJob):
    """In its `dataset` every value has an id, since the map can mistake a rare or unseen one for another."""

    kind = "compress"
    options: CompressionOptions
    split_seed: int

    def load(self, path: Path) -> CompressedRun:
        return CompressedRun(path, device=self.settings.hardware.device)

    def halved(self, dataset: Dataset, times: np.ndarray | None) -> tuple[Dataset, Judging]:
        """As `set_aside`. It gives the same halves in any ids."""
        return set_aside(dataset, times, self.split_seed)

    def in_own_ids(self, full: FullModel, times: np.ndarray | None) -> tuple[BuiltInLearner, Candidates]:
        """What `compressed_run` takes, for a model that was not trained on just these rows."""
        with self.workspace.stage("read"):
            candidates, table_ids = candidates_of(self.dataset, full, self.settings.data.min_count)
            stopping, _ = self.halved(candidates.row_map.apply(self.dataset), times)
            return learner_of(full, table_ids, stopping, self.trainer), candidates

    def compressed_run(
        self,
        full: FullModel,
        learner: BuiltInLearner,
        candidates: Candidates,
        times: np.ndarray | None,
        trained: BuiltInLearner | None,
    ) -> RunContents:
        """`learner` is `full` in the ids of `candidates`. `trained` is what this job trained, if anything."""
        with self.workspace.stage("compress"):
            dataset = candidates.row_map.apply(self.dataset)
            stopping, judging = self.halved(dataset, times)
            problem = Problem(
                full=learner,
                full_bytes=full.model.table.nbytes,
                train=dataset.train,
                held_out=stopping.valid,
                judging=judging.rows,
                is_timed=judging.is_timed,
                prior=SHORT_CODES,
                unknown_shares=full.unknown_shares,
                needs_exact_rows=True,
            )
            packer = Packer(learner, candidates, self.dataset)
            outcome = compressed(problem, self.options, packer)
            self._require_shippable(outcome, full.model.layout)
            packed = outcome.packed or packer.exact()
        with self.workspace.stage("evaluate"):
            models = {"selected": run_metrics.held_out(packed, dataset), "full": run_metrics.held_out(learner, dataset)}
            evaluation = run_metrics.evaluation_of(trained, dataset, models)
            record = self._record(full, packed, candidates, outcome, evaluation)
            no_table = np.zeros((packed.layout.table_rows, packed.lookup.columns), np.float32)
            files = {VOCABULARY: packed.vocabulary(candidates.values), FULL_VOCABULARY: full.vocabulary}
            files |= full.state.parquet_files() if full.state else {}
            return RunContents(record, packed.model(packed.layout, no_table), files, packed.lookup, full.model)

    def _require_shippable(self, outcome: Outcome[PackedModel], layout: Layout) -> None:
        details = {"gate": to_json(bytes_gate(outcome.verdict, outcome.trials))}
        if self.options.tolerance is not None and not outcome.verdict.passed:
            raise GateError(
                f"--size {self.options.size} misses the gate, and nothing was written: {outcome.verdict}. "
                "Allow more bytes, raise --max-auc-drop, or "
                f"{'give --size none' if self.recorded.get('previous') else 'leave --size out'} to search for a size.",
                details,
            )
        if outcome.plan is None and any(layout.hashed):
            option = "base" if self.recorded["base"] else "previous"
            earlier = self.recorded[option]
            raise GateError(
                f"Nothing smaller than {earlier} could be shown to hold, and a lookup cannot keep its hashed "
                f"rows as they are, so nothing was written. Use that run, or compress without --{option}.",
                details,
            )

    def _record(
        self,
        full: FullModel,
        packed: PackedModel,
        candidates: Candidates,
        outcome: Outcome[PackedModel],
        evaluation: run_metrics.Evaluation,
    ) -> CompressRunRecord:
        dataset, model, has_code = candidates.row_map.apply(self.dataset), full.model, packed.code_bits > 0
        source = dataset.layout
        values = candidates.values.with_columns(kept=has_code[source.value_mask()])
        coded = RowMap.keeping(source, has_code, hashed=(0,) * len(source.sizes))
        common = self.table_record(coded, values, model, evaluation, in_source_ids=dataset)
        tables = packed.table_figures(model.layout)
        fields = [
            replace(usage, bytes_full=table.bytes_full, bytes_selected=table.bytes_selected)
            for usage, table in zip(common.fields, [tables[n] for n in source.field_vocabularies], strict=True)
        ]
        before, lookup = (
            replace(run_metrics.model_bytes(model), vocabulary=common.bytes["full"].vocabulary),
            packed.nbytes,
        )
        assert before.weights is not None
        sizes = {
            "full": before,
            "selected": Bytes(lookup, weights=before.weights - before.table + lookup, lookup=lookup),
        }
        return CompressRunRecord(
            **vars(replace(common, layout=packed.layout, fields=fields, bytes=sizes)),
            gate=bytes_gate(replace(outcome.verdict, size=packed.nbytes), outcome.trials),
            tables=tables,
            is_compressed=outcome.plan is not None,
            form=packed.lookup.form,
            architecture=asdict(model.options),
            split_seed=self.split_seed,
            uncompressed=UncompressedFigures(layout=model.layout, days=full.days),
            history=full.state.history if full.state else None,
            deliveries=full.state.learned.deliveries if full.state else None,
        )
