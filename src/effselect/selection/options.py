"""How large the table may be, and what it must keep."""

from collections.abc import Sequence
from dataclasses import dataclass

from effselect.errors import require
from effselect.options import Amount, option

DEFAULT_MAX_AUC_DROP = 0.001


def require_usable_drop(drop: float | None) -> None:
    require(
        drop is None or 0 <= drop < 0.5,
        f"--max-auc-drop is {drop}; give a loss of AUC from 0 to under 0.5, such as 0.001.",
    )


@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    HEADING = "Selection"

    keep: Amount | None = option(
        None, "K", "A share (10%), a count (5000) or a size (20MB).", by_default="search for it"
    )
    max_auc_drop: float | None = option(
        None, "D", "The AUC that may be lost.", by_default=f"{DEFAULT_MAX_AUC_DROP}, or no gate with --keep"
    )
    always_keep: Sequence[str] = option((), "FIELD[=VALUE]", "A value, or a whole field, that is never dropped.")
    min_per_field: int = option(0, "N", "Keep at least this many values of each field.")
    retrain: bool = option(True, "", "Train a model on the kept values. Without it, only the vocabulary is written.")
    refit: bool = option(False, "", "At the end, train again on all rows, test rows too.")
    show_values: bool = option(False, "", "List values in the report. They can be personal.")

    def __post_init__(self) -> None:
        from effselect.selection.budget import Budget  # it loads NumPy, which --help does not wait for

        if self.keep is not None:
            object.__setattr__(self, "keep", Budget.parse(self.keep).text)
        drop = self.max_auc_drop
        require_usable_drop(drop)
        require(self.min_per_field >= 0, f"--min-per-field is {self.min_per_field}; give 0 or more.")
        if not self.retrain:
            require(self.keep is not None, "--no-retrain needs --keep: finding the size takes training.")
            require(drop is None, "--max-auc-drop needs a trained model to judge. Leave it or --no-retrain out.")
            require(not self.refit, "--refit trains a model. Leave it or --no-retrain out.")

    @property
    def tolerance(self) -> float | None:
        """The AUC that may be lost; None where nothing is gated."""
        return DEFAULT_MAX_AUC_DROP if self.keep is None and self.max_auc_drop is None else self.max_auc_drop
