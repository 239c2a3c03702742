"""Which existing files `predict` and `encode` may replace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from effselect.dataset import Task
from effselect.errors import require
from effselect.runs.inputs import file_digests, named_files, recorded_digests
from effselect.runs.record import OWN_FILES, resembles_a_run
from effselect.runs.snapshot import Snapshot


@dataclass(frozen=True)
class OverwriteRule:
    run: Snapshot
    inputs: Sequence[Path]
    """The files and folders that the command reads."""
    overwrite: bool
    could_be_written: Callable[[pl.Series], bool]
    """Whether the command could have written the numbers in a column of that name."""
    carried: Sequence[str] = ()
    """The output's first columns, which come from the input."""

    def require_no_input(self, path: Path) -> None:
        """`path` has its links resolved."""
        for folder in filter(Path.is_dir, self.inputs):
            require(
                not path.is_relative_to(folder.resolve()),
                f"--out {path} lies in {folder}, which is read as one table, and an input is never overwritten or "
                "added to. Name a file outside it.",
            )
        is_input = path.exists() and (
            any(other.exists() and path.samefile(other) for other in self.inputs)
            or not file_digests([path]).isdisjoint(recorded_digests(self.run))
        )
        _require_other_file(path, is_input or (path.name in OWN_FILES and resembles_a_run(path.parent)))

    def require_replaceable(self, path: Path) -> None:
        """For an existing file that is no earlier output. One of those may lie among the training files."""
        _require_other_file(path, any(path.samefile(other) for other in named_files(self.run)))
        require(
            self.overwrite,
            f"--out {path} exists, and is no earlier output of this kind. Add --overwrite to replace it.",
        )

    def is_own_kind(self, existing: pl.DataFrame, columns: Sequence[str]) -> bool:
        """Raw rows can have an output's column names, so the cells must fit too. Carried columns may be absent."""
        columns = columns[len(self.carried) :]
        made = [cells for cells in existing if not any(cells.name in (name, f"'{name}") for name in self.carried)]
        if len(made) != len(columns):
            return False
        for cells, name in zip(made, columns, strict=True):
            if cells.name not in (name, f"'{name}"):
                return False
            numbers = cells.alias("cells")
            if numbers.dtype == pl.String:
                numbers = numbers.str.split(" ")
            if numbers.dtype == pl.List:
                numbers = numbers.explode()
            numbers = numbers.cast(pl.Float64, strict=False)
            if numbers.has_nulls() or not self.could_be_written(numbers.alias(name)):
                return False
        return True


def could_be_predictions(numbers: pl.Series, task: Task) -> bool:
    """Whether a column holds predictions, and not the true values that go by the same name."""
    values = numbers.to_numpy()
    head = next((head for head in task.heads if head.name == numbers.name), task.heads[0])
    if head.is_label:  # a column of nothing but 0 and 1 holds labels
        return bool(((values >= 0) & (values <= 1)).all() and ((values > 0) & (values < 1)).any())
    if any(other.is_label for other in task.heads):  # the labels' columns tell
        return True
    # A model's outputs are float32, and other numbers do not survive being rounded as such an output.
    outputs = head.output_for(head.scaled(values)).astype(np.float32)
    return bool((head.predictions(outputs) == values).all() and (values != values.round()).any())


def _require_other_file(path: Path, is_protected: bool) -> None:
    require(
        not is_protected, f"--out {path} is an input or part of a run, and is never overwritten. Name another file."
    )
