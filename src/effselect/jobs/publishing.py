"""Writing the run folder of a selection."""

import shutil
from dataclasses import asdict, dataclass

import polars as pl

from effselect import ranks
from effselect.dataset import Dataset, RowMap
from effselect.files import save_tensors
from effselect.jobs import measuring
from effselect.jobs.config import absolute_sources
from effselect.jobs.settings import Settings, versions
from effselect.models.click_model import ClickModel
from effselect.reading.read import rows_digest
from effselect.runs import record as names
from effselect.runs.outputs import write_parquet
from effselect.runs.record import Record, seal
from effselect.runs.report.interactions import write_interactions_report
from effselect.runs.report.selection import write_selection_report
from effselect.runs.summary import interactions_sentence, selection_sentence
from effselect.runs.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Selection:
    dataset: Dataset
    row_map: RowMap
    scores: pl.DataFrame
    vocabulary: pl.DataFrame
    figures: Record
    model: ClickModel | None
    full: ClickModel | None = None
    """The model to state sizes against, where that is not `model` with every candidate."""
    tables: dict[str, pl.DataFrame]
    """Further files, by name."""


def publish(selection: Selection, settings: Settings, workspace: Workspace, fingerprint: str) -> None:
    fields = measuring.field_figures(selection.dataset, selection.row_map, selection.scores)
    ranks.on_first(lambda: _write(selection, fields, settings, workspace, fingerprint))


def _write(
    selection: Selection, fields: list[Record], settings: Settings, workspace: Workspace, fingerprint: str
) -> None:
    dataset, scores, model = selection.dataset, selection.scores, selection.model
    assert dataset.folder is not None
    with workspace.publishing(fingerprint) as draft:
        with workspace.stage("write"):
            tables = {names.SCORES: scores, names.VOCABULARY: selection.vocabulary, **selection.tables}
            for name, table in tables.items():
                write_parquet(draft / name, table)
            shutil.copyfile(dataset.folder / names.SCHEMA, draft / names.SCHEMA)
            if model:
                save_tensors(draft / names.MODEL, model.state_dict())
            record = {
                "kind": workspace.kind,
                "settings": workspace.settings,
                "versions": versions(),
                "fingerprint": fingerprint,
                **measuring.split_sizes(dataset),
                **measuring.table_sizes(
                    scores,
                    selection.row_map.layout,
                    (model.options if model else settings.model).columns,
                    model,
                    selection.full,
                ),
                **({"metrics": {}, "gate": None, "days": [rows_digest(dataset)]} | selection.figures),
                "data_digest": rows_digest(dataset, of_data=True),
                "valid_files": (absolute_sources(settings.data.valid) or []) if settings.data.valid else None,
                "fields": fields,
                "ranks": ranks.count(),
                "seconds": workspace.seconds,
                "layout": asdict(selection.row_map.layout),
            }
        if workspace.kind == "interactions":
            record["summary"] = interactions_sentence(record)
            write_interactions_report(draft / names.REPORT, record, selection.tables[names.INTERACTIONS])
        else:
            record["summary"] = selection_sentence(record)
            write_selection_report(draft / names.REPORT, record, scores if workspace.settings["show_values"] else None)
        settings.write_config(draft, workspace.kind, workspace.settings)
        seal(draft, record)
