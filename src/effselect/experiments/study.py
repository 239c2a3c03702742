"""`study`: the tables and figures of the EffSelect paper, on any data."""

from dataclasses import replace

from effselect.experiments.compare import Compared, CompareJob
from effselect.experiments.grid import FULL, Cell
from effselect.experiments.study_files import READY, located, read_study
from effselect.jobs.options import StudyArguments
from effselect.jobs.signatures import takes
from effselect.options import Given, listed
from effselect.runs.json_form import to_json
from effselect.runs.record import checksum
from effselect.runs.record_types import (
    StudyRecord,
)
from effselect.runs.run import Comparison
from effselect.scoring.inspection import embedding_map, warmup_samples

MAPPED_MODEL = "wide-deep"


@takes(StudyArguments)
def study(options: Given) -> Comparison:
    """Run the ready `studies`, or study files of your own. A training that several need is done once.

    `data` and the other options are as for `compare`.
    """
    return _StudyJob(options).run(Comparison)


class _StudyJob(CompareJob):
    kind = "study"

    def __init__(self, options: Given) -> None:
        names, models = [*map(located, listed(options.get("studies") or READY))], listed(options.get("models", ()))
        self.studies = [read_study(name, models) for name in names]
        distinct = dict.fromkeys(Cell(*cell) for study in self.studies for cell in study.cells)
        cells = sorted(distinct, key=lambda cell: cell.method != FULL)
        super().__init__(options, cells, seeds=options.get("seeds", StudyArguments.seeds), studies=names, models=models)

    def read(self) -> str:
        """A study file can change under its name, so its content is part of the fingerprint."""
        return super().read() + checksum({"studies": to_json(self.studies)})

    def check(self) -> None:
        self.require_one_label("Give one --label, or use compare.")
        super().check()

    def compute(self) -> Compared:
        compared, results = super().compute()
        record, trainer = StudyRecord(**vars(compared), studies=self.studies), self.settings.trainer(None)
        figures = {figure for study in self.studies for figure in study.figures}
        if "embedding-map" in figures:
            mapped = replace(trainer, model=replace(trainer.model, model=MAPPED_MODEL))
            record = replace(record, embedding_map=embedding_map(self.dataset, mapped, self.settings.scoring))
        if figures & {"sampling-bound", "coverage"}:
            record = replace(record, warmup_samples=warmup_samples(self.dataset, trainer))
        return record, results
