"""Study files: which runs a table or figure of the paper needs, and how it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from effselect.errors import look_up, require
from effselect.experiments.grid import Grid
from effselect.files import expanded
from effselect.jobs.config import toml_entries
from effselect.jobs.options import GridOptions
from effselect.options import checked, options_of
from effselect.runs.comparison_figures import Study
from effselect.runs.report.study import FIGURES
from effselect.scoring.methods import require_installed

READY = {path.stem.partition("-")[2]: path for path in sorted(Path(__file__).with_name("studies").glob("*.toml"))}
"""A file's name begins with a number, which gives the order."""


@dataclass(frozen=True)
class _Keys:
    """What a study file may hold."""

    title: str
    about: str
    figures: Sequence[str]
    runs: Any


def located(name: str) -> str:
    """A ready study's name, or a file's absolute path."""
    if name.lower().endswith(".toml"):
        return str(expanded(name).absolute())
    look_up(READY, name, "study")
    return name


def read_study(name: str, models: Sequence[str] | None) -> Study:
    path = READY.get(name) or Path(name)
    with toml_entries(path, "The study") as given:
        entries = checked(given, options_of(_Keys))
        runs, figures = entries.get("runs", []), entries.get("figures", ["table"])
        require(isinstance(runs, list) and all(isinstance(run, dict) for run in runs), "Write each run as [[runs]].")
        grids = [Grid(**checked(run, options_of(GridOptions)) | ({"models": models} if models else {})) for run in runs]
        for figure in figures:
            require(
                not look_up(FIGURES, figure, "figure").needs_runs or bool(grids), f"The figure {figure} needs [[runs]]."
            )
        if "embedding-map" in figures:
            require_installed("The embedding map", ("sklearn",))
    cells = [*dict.fromkeys(cell for grid in grids for cell in grid.cells())]
    return Study(entries.get("title", path.stem), entries.get("about", ""), figures, cells)
