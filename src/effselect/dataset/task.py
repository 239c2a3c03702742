"""What a model is asked to predict: its heads, and each head's loss with that loss's slope and curvature.

The arithmetic takes NumPy arrays and PyTorch tensors alike. Rows are examples, and columns are heads.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

Array = Any
"""A NumPy array or a PyTorch tensor. This package does not import PyTorch."""
# Keeps a head whose rows have one class only from outweighing all others without bound.
LEAST_CURVATURE = 1e-6


def sigmoid(logits: Array) -> Array:
    if isinstance(logits, np.ndarray):
        return 1 / (1 + np.exp(np.minimum(-logits.astype(float), 700)))
    return logits.sigmoid()


@dataclass(frozen=True)
class Head:
    """A label of two classes. The model's output is its logit, and the loss is logloss."""

    name: str = "label"
    is_label: ClassVar[bool] = True

    def expected(self, outputs: Array) -> Array:
        """The mean target that each output stands for. The loss's slope is this minus the target."""
        return sigmoid(outputs)

    def output_for(self, mean: Array) -> Array:
        """The inverse of `expected`."""
        return float(np.log(mean / (1 - mean)))

    def curvature(self, expected: Array) -> Array:
        """The loss's second derivative for the output."""
        return expected * (1 - expected)

    def losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Per row. A target may also be a probability."""
        return np.logaddexp(0, outputs.astype(float)) - targets * outputs.astype(float)

    def scaled(self, numbers: Array) -> Array:
        """Targets, as a new array, from numbers in the user's units."""
        return +numbers

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """What users are given: here, probabilities."""
        return self.expected(outputs)


@dataclass(frozen=True)
class NumericHead(Head):
    """A number, with squared error as its loss.

    Targets and outputs are scaled to look like those of a label with a rate of one half: a standard deviation of 1/2,
    and a curvature of 1/4. So the learning rates and priors that suit logits suit any number too.
    """

    is_label: ClassVar[bool] = False
    mean: float = 0.0
    deviation: float = 0.5
    """The standard deviation in the user's units."""

    @classmethod
    def fitted(cls, name: str, numbers: np.ndarray, weights: np.ndarray | None = None) -> Self:
        mean = np.average(numbers, weights=weights)
        return cls(name, float(mean), float(np.sqrt(np.average(np.square(numbers - mean), weights=weights))))

    def expected(self, outputs: Array) -> Array:
        return outputs / 4

    def output_for(self, mean: Array) -> Array:
        return 4 * mean

    def curvature(self, expected: Array) -> Array:
        return expected * 0 + 1 / 4

    def losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return 2 * np.square(self.expected(outputs.astype(float)) - targets)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return self.mean + 2 * self.deviation * self.expected(outputs.astype(float))

    def scaled(self, numbers: Array) -> Array:
        return (numbers - self.mean) / (2 * self.deviation)

    def squared_error(self, loss: float) -> float:
        """A mean loss, or a difference of two, as mean squared error in the user's units."""
        return 2 * self.deviation**2 * loss


@dataclass(frozen=True)
class Task:
    heads: tuple[Head, ...]

    def __len__(self) -> int:
        return len(self.heads)

    @property
    def names(self) -> list[str]:
        return [head.name for head in self.heads]

    @property
    def is_one_label(self) -> bool:
        return len(self.heads) == 1 and self.heads[0].is_label

    def expected(self, outputs: Array) -> Array:
        return self._by_head(lambda head: head.expected, outputs)

    def curvature(self, expected: Array) -> Array:
        return self._by_head(lambda head: head.curvature, expected)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return self._by_head(lambda head: head.predictions, outputs)

    def scaled(self, numbers: np.ndarray) -> np.ndarray:
        return self._by_head(lambda head: head.scaled, numbers)

    def _by_head(self, function_of: Callable[[Head], Callable[[Array], Array]], columns: Array) -> Array:
        result = function_of(self.heads[0])(columns)
        for number, head in enumerate(self.heads[1:], 1):
            result[:, number] = function_of(head)(columns[:, number])
        return result


ONE_LABEL = Task((Head(),))


@dataclass(frozen=True)
class Targets:
    """What the model should say about some rows. Each array is `[rows, heads]`."""

    task: Task
    values: Array
    weights: Array | None = None
    """None where all are 1. A missing target has the weight 0."""
    offsets: Array | None = None
    """Another model's outputs, to which this model's are added."""

    @classmethod
    def of(cls, task: Task, labels: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """`labels` has NaN where a target is missing. `weights` are per row, or per row and head."""
        values = labels.reshape(len(labels), len(task))
        weights = None if weights is None else np.broadcast_to(weights.reshape(len(values), -1), values.shape)
        if values.dtype.kind == "f" and (missing := np.isnan(values)).any():
            values, weights = np.nan_to_num(values), ~missing * (np.float32(1) if weights is None else weights)
        return cls(task, values, weights)

    def __len__(self) -> int:
        return len(self.values)

    def map(self, change: Callable[[Array], Array]) -> Self:
        """With each array changed, as by taking some rows or moving it to a device."""
        arrays = (self.values, self.weights, self.offsets)
        return type(self)(self.task, *(None if array is None else change(array) for array in arrays))

    def take(self, rows: Array | slice) -> Self:
        return self.map(lambda array: array[rows])

    def joined(self, other: Self) -> Self:
        """These rows followed by the other's, without offsets."""
        weights = [np.ones(part.values.shape, "f4") if part.weights is None else part.weights for part in (self, other)]
        return type(self)(self.task, np.concatenate([self.values, other.values]), np.concatenate(weights))

    def of_head(self, number: int) -> Self:
        return replace(self.map(lambda array: array[:, number : number + 1]), task=Task((self.task.heads[number],)))

    def with_missing(self) -> np.ndarray:
        """The values, with NaN where they have no weight."""
        return self.values if self.weights is None else np.where(self.weights > 0, self.values, np.nan)

    def mean_weight(self) -> float:
        """Of a row, for the head that misses the fewest targets."""
        return 1.0 if self.weights is None else float(self.weights.mean(0, dtype=float).max())

    def means(self) -> np.ndarray:
        """Each head's mean target, such as its click rate."""
        return np.average(self.values, axis=0, weights=self.weights)

    def head_weights(self) -> np.ndarray:
        """What each head's mean loss counts, so that each is measured against its own tolerance. Their mean is 1.

        A label that may lose some AUC may gain loss in proportion to p(1 - p), where p is its rate, and a number's
        tolerance is a share of its variance. Both are the loss's curvature at the mean target.
        """
        inverse = 1 / np.maximum(self.task.curvature(self.means()[None])[0], LEAST_CURVATURE)
        return inverse / inverse.mean()

    def combined(self, by_head: np.ndarray) -> np.ndarray:
        """From scores in units of each head's mean loss, `[values, heads]`, to one for each value."""
        return (by_head * self.head_weights()).mean(1)

    def known_shares(self) -> np.ndarray:
        """Per head, the weight of its rows, as a share of that of the head that misses the fewest targets."""
        return (
            np.ones(len(self.task)) if self.weights is None else self.weights.mean(0, dtype=float) / self.mean_weight()
        )

    def expected(self, outputs: Array) -> Array:
        return self.task.expected(outputs if self.offsets is None else outputs + self.offsets)

    def slopes(self, outputs: Array, scale: float = 1.0) -> Array:
        """The weighted loss's derivative for each output, times `scale`."""
        return (self.expected(outputs) - self.values) * self._scaled_weights(scale)

    def curvatures(self, outputs: Array, scale: float = 1.0) -> Array:
        """The same for the second derivative."""
        return self.task.curvature(self.expected(outputs)) * self._scaled_weights(scale)

    def _scaled_weights(self, scale: float) -> Array:
        return scale if self.weights is None else scale * self.weights
