"""What each split must hold of every target and of the weights, to be learned from or judged on."""

import numpy as np

from effselect.errors import InputError, require
from effselect.reading.schema import Schema, TargetRule

# Under this many effective rows, one row has most of the weight.
MIN_EFFECTIVE_ROWS = 1.5
# Heavy rows that are as many as either of these are a part of the data, such as downsampled negatives.
ENOUGH_EFFECTIVE_SHARE, ENOUGH_EFFECTIVE_ROWS = 0.02, 1000
# The mean of log-normal or Pareto weights stays near or below their 95th percentile; outliers lift it far above.
MAX_MEAN_OVER_USUAL = 5
_WORDS = ("training", "validation", "test")


class ConstantTargetError(InputError):
    """A split holds fewer than two values of a target."""

    def __init__(self, message: str, head: int, targets: np.ndarray) -> None:
        """`targets` are that head's in the training rows, as they were read."""
        super().__init__(message)
        self.head, self.targets = head, targets

    def __reduce__(self) -> tuple[type, tuple[str, int, np.ndarray]]:
        return type(self), (str(self), self.head, self.targets)


def require_usable_splits(splits: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, schema: Schema) -> None:
    """The arrays are over all ranks' rows, with `targets` as they were read."""
    for head, column in enumerate(targets.reshape(len(splits), -1).T):
        try:
            _require_varied_splits(schema.targets[head], column, splits, weights, schema)
        except InputError as error:
            raise ConstantTargetError(str(error), head, column[splits == 0]) from None
    if weights is not None:
        for split, word in enumerate(_WORDS):
            _require_even_weights(weights[(splits == split) & (weights > 0)].astype(float), word, schema)


def _require_varied_splits(
    rule: TargetRule, column: np.ndarray, splits: np.ndarray, weights: np.ndarray | None, schema: Schema
) -> None:
    option = "--regression" if rule.numeric else "--label"
    _require_variation(rule, column, "", f"Name the right column in {option}, or add other rows.")
    for split, word in enumerate(_WORDS):
        rows, place = splits == split, f" in the {word} split"
        fix = f"Add other rows{', or give --split random' if schema.split == 'time' else ''}."
        _require_variation(rule, column.compress(rows), place, fix)
        if weights is not None:
            place += ", leaving aside rows that have the weight 0"
            _require_variation(rule, column[rows & (weights > 0)], place, f"Correct column {schema.weight!r}.")


def _require_variation(rule: TargetRule, targets: np.ndarray, place: str, fix: str) -> None:
    known = targets[~np.isnan(targets)] if targets.dtype.kind == "f" else targets
    subject = f"The {'target' if rule.numeric else 'label'} {rule.column!r}"
    require(len(known) > 0, f"{subject} has no known value{place}. {fix}")
    if known.min() == known.max():
        cut = "" if rule.positive_from is None else f", from --positive-from {rule.positive_from:g},"
        problem = "has no variance" if rule.numeric else "has one class only"
        raise InputError(f"{subject}{cut} {problem}{place}: it is {known[0]:g} in all {len(known):,} rows. {fix}")


def _require_even_weights(weights: np.ndarray, word: str, schema: Schema) -> None:
    effective = weights.sum() ** 2 / (weights @ weights)  # Kish's effective sample size
    if _is_dominated(weights, effective):
        raise InputError(
            f"The weights in column {schema.weight!r} leave an effective number of rows of {effective:,.1f} "
            f"among the {len(weights):,} of the {word} split: the largest is {weights.max():g}, and the median "
            f"{np.median(weights):g}. Correct or cap the largest weights, or drop --weight."
        )


def _is_dominated(weights: np.ndarray, effective: float) -> bool:
    """Whether a few rows outweigh all others. A heavy tail alone, as of prices, does not do that."""
    if effective < MIN_EFFECTIVE_ROWS:
        return len(weights) > 10  # among fewer, ordinary weights can do that
    is_few = effective < min(ENOUGH_EFFECTIVE_SHARE * len(weights), ENOUGH_EFFECTIVE_ROWS)
    return bool(is_few and weights.mean() > MAX_MEAN_OVER_USUAL * np.quantile(weights, 0.95))
