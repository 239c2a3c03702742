"""Both main jobs on the same generated clicks."""

from typing import Any

from effselect.jobs.compress import compress
from effselect.jobs.select import select
from effselect.reading.generated import ClickGenerator
from effselect.runs.run import Run

ROWS = 40_000
# So few rows cannot prove the default limit of any saving.
OPTIONS: dict[str, Any] = {"label": "click", "hidden": (64, 64), "max_auc_drop": 0.003}


def demo(out: str, *, overwrite: bool = False) -> tuple[Run, Run]:
    """The run of `select` at `out`, and that of `compress` beside it."""
    clicks = ClickGenerator.small().frame(ROWS)
    selected = select(clicks, out=out, overwrite=overwrite, **OPTIONS)
    return selected, compress(clicks, out=f"{selected.path}-compressed", overwrite=overwrite, **OPTIONS)
