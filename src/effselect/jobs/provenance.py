"""Which data, targets, dates and columns a run was made from."""

from pathlib import Path

import numpy as np

from effselect.dataset.storage import SPLITS
from effselect.jobs.settings import Settings
from effselect.reading.options import as_sources
from effselect.reading.roles.declared import role_name, target_role
from effselect.reading.roles.event_time import stamp_seconds
from effselect.reading.schema import Schema
from effselect.reading.splits.events import TIMES
from effselect.runs.figures import Provenance
from effselect.runs.record import SCHEMA

IN_MEMORY = "a table in memory"


def provenance(settings: Settings, folder: Path) -> Provenance:
    """`folder` is where the reader left the dataset."""
    schema = Schema.load(folder / SCHEMA)
    given = {"data": settings.sources, "valid": settings.data.valid, "test": settings.data.test}
    others = {schema.time: "time", schema.weight: "weight", schema.group: "group"}
    return Provenance(
        sources={
            name: list(dict.fromkeys(source if isinstance(source, str) else IN_MEMORY for source in sources))
            for name, data in given.items()
            if (sources := as_sources(data))
        },
        targets={rule.column: target_role(rule) for rule in schema.targets},
        columns=dict.fromkeys(schema.left_out, "left out")
        | {column: role for column, role in others.items() if column}
        | {rule.name: role_name(rule) for rule in schema.fields},
        split=schema.split,
        periods=_periods(folder, schema),
    )


def _periods(folder: Path, schema: Schema) -> dict[str, tuple[str, str]]:
    periods = {}
    for split in SPLITS:
        times = np.concatenate([[], *map(np.load, folder.glob(f"{split}-*/{TIMES}.npy"))])
        if len(known := times[np.isfinite(times)]):
            ends = np.array([known.min(), known.max()])
            seconds = ends if schema.time_format else stamp_seconds("time", ends)
            # Times on a scale of their own, such as the days of an experiment, stay numbers.
            first, last = (f"{end:.15g}" for end in ends) if seconds is None else map(_date_text, seconds)
            periods[split] = first, last
    return periods


def _date_text(seconds: float) -> str:
    return f"{np.datetime64(int(seconds), 's').astype('datetime64[m]')} UTC".replace("T", " ", 1)
