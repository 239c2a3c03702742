"""`study`: the tables and figures of the EffSelect paper, on any data."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from effselect.dataset import Dataset
from effselect.jobs.compare import Contest
from effselect.jobs.config import with_config
from effselect.jobs.grid import FULL, listed
from effselect.jobs.settings import Settings, in_folder
from effselect.jobs.study_files import READY, located, read_study
from effselect.reading.options import Data
from effselect.runs.record import Record, checksum
from effselect.runs.report.study import write_study_report
from effselect.runs.run import Comparison
from effselect.runs.summary import study_sentence
from effselect.scoring.inspection import embedding_map, warmup_samples

DEFAULT_SEEDS = 3
MAPPED_MODEL = "wide-deep"


def study(data: Data = None, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Comparison:
    """Run the ready `studies`, or study files of your own. A training that several need is done once.

    `data` and the other options are as for `compare`.
    """
    options = {"seeds": DEFAULT_SEEDS} | with_config("study", options | {"data": data}, config)
    settings, names = Settings.of(options), [*map(located, listed(options.get("studies") or READY))]
    models = listed(options.get("models", ()))
    files = [read_study(name, models) for name in names]
    cells = sorted(dict.fromkeys(cell for file in files for cell in file.cells), key=lambda cell: cell.method != FULL)
    described, figures = [asdict(file) for file in files], {figure for file in files for figure in file.figures}

    def present(record: Record, results: Sequence[Record], report: Path, dataset: Dataset) -> None:
        trainer = settings.trainer(None)
        record["studies"] = described
        if "embedding-map" in figures:
            mapped = replace(trainer, model=replace(settings.model, model=MAPPED_MODEL))
            record["embedding_map"] = embedding_map(dataset, mapped, settings.scoring)
        if figures & {"sampling-bound", "coverage"}:
            record["warmup_samples"] = warmup_samples(dataset, trainer)
        record["summary"] = study_sentence(record)
        write_study_report(report, record)

    recorded = settings.recorded("study", studies=names, models=models, seeds=options["seeds"])
    contest = Contest("study", settings, recorded, cells, present, identity=checksum({"studies": described}))
    return in_folder(options.get("out"), contest.run_at)
