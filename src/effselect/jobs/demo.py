"""The whole job on generated clicks."""

from effselect.jobs.select import select
from effselect.reading.generated import ClickGenerator
from effselect.runs.run import Run

ROWS = 40_000


def demo(out: str, *, overwrite: bool = False) -> Run:
    return select(
        ClickGenerator.small().frame(ROWS),
        label="click",
        hidden=(64, 64),
        max_auc_drop=0.003,
        out=out,
        overwrite=overwrite,
    )
