"""What a user's `forward` returns, and the heads that it shows the model to have."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from effselect.dataset import Head, NumericHead, Targets, Task
from effselect.errors import look_up, require

logger = logging.getLogger(__name__)

# Probabilities this close to 0 or 1 have no gradient left.
SMALLEST_PROBABILITY = 1e-7
# A model of a number errs by no more than this multiple of the number's variance. Logits for ratings err by far more.
MAX_RELATIVE_ERROR = 2
# A typical logit beyond this would stand for an event in fewer than one of a million rows.
MAX_MEDIAN_LOGIT = 14


class ForwardResult(NamedTuple):
    """The arrays are `[rows, heads]`, in the user's units."""

    names: tuple[str, ...]
    predictions: Tensor
    labels: np.ndarray
    """NaN where missing."""
    weights: np.ndarray
    omits_labels: bool = False
    """Whether `forward` gave none at all. Such rows still count by their weights."""

    @classmethod
    def of(cls, result: Any) -> Self:
        if isinstance(result, Tensor | Mapping):
            result = result, None
        require(
            isinstance(result, tuple | list) and len(result) in (2, 3),
            "forward(model, batch) must return (prediction, label) or (prediction, label, weight).",
        )
        names = tuple(result[0]) if isinstance(result[0], Mapping) else ()
        require(
            all(isinstance(part, Tensor) for part in (result[0].values() if names else result[:1])),
            "forward must return its prediction as a tensor, with its gradient, or as a dict of such.",
        )
        predictions, omits_labels = _stacked(result[0], names), result[1] is None
        labels = torch.full(predictions.shape, torch.nan) if omits_labels else _stacked(result[1], names)
        require(
            not labels.requires_grad,
            "forward gave a label with a gradient. Several predictions are one tensor of [rows, heads], or a dict.",
        )
        predictions, labels = _by_head(predictions, labels.cpu())
        has_weights = len(result) == 3 and result[2] is not None
        weights = _stacked(result[2], names).detach().cpu() if has_weights else torch.ones(len(labels))
        require(
            weights.numel() in (len(labels), labels.numel()) and bool(((weights >= 0) & weights.isfinite()).all()),
            "forward's weights must be finite numbers from 0 up: one per row, or one per row and head.",
        )
        weights = weights.reshape(len(labels), 1 if weights.numel() == len(labels) else labels.shape[1])
        names = tuple(map(str, names or range(labels.shape[1])))
        return cls(names, predictions, labels.numpy(), weights.float().expand_as(labels).numpy(), omits_labels)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        require(bool(parts), "batches is empty.")
        other = next((part.names for part in parts if part.names != parts[0].names), None)
        require(
            other is None,
            f"forward gave {len(parts[0].names)} heads for one batch and others for another: {other}. "
            "If they are no heads, flatten the predictions and the labels.",
        )
        _, predictions, labels, weights, omit = zip(*parts, strict=True)
        return cls(parts[0].names, torch.cat(predictions), np.concatenate(labels), np.concatenate(weights), all(omit))

    @property
    def has_labels(self) -> bool:
        return not np.isnan(self.labels).all()

    def task(self, numbers: Collection[str] = ()) -> Task:
        """A head whose labels are 0 and 1 is a label, unless `numbers` names it. One with more values is a number."""
        heads = zip(self.names, self.predictions.cpu().numpy().T, self.labels.T, self.weights.T, strict=True)
        for name in numbers:
            look_up(dict.fromkeys(self.names), name, "head")
        head_of = _unlabelled_head if self.omits_labels else _head
        return Task(tuple(head_of(name, *columns, is_number=name in numbers) for name, *columns in heads))

    def require_logits(self, task: Task, *, is_stated: bool = False) -> None:
        """Other predictions that are taken for logits would give wrong results and no error.

        Without labels to tell, the user's word decides, if `is_stated`.
        """
        columns = zip(task.heads, self.predictions.cpu().numpy().T, self.targets(task).means(), strict=True)
        for head, predictions, rate in (column for column in columns if column[0].is_label):
            if self.omits_labels:
                require(
                    is_stated or (predictions.min() < 0 and abs(np.median(predictions)) < MAX_MEDIAN_LOGIT),
                    f"The head {head.name!r} predicts from {predictions.min():.3g} to {predictions.max():.3g}, and "
                    'there are no labels to tell what that means. Give output="probability", '
                    f'regression=[{head.name!r}] for a number, or output="logit".',
                )
            elif 0 <= predictions.min() < predictions.max() <= 1:
                require(
                    rate > 0.5,
                    'All predictions lie from 0 to 1, as no logits for these labels would. Give output="probability".',
                )
                logger.warning('All predictions lie from 0 to 1. If they are probabilities, give output="probability".')

    def outputs(self, task: Task, *, are_probabilities: bool) -> Tensor:
        """The predictions as the task's heads take them: logits, and scaled numbers."""
        columns = []
        for head, column in zip(task.heads, self.predictions.T, strict=True):
            if isinstance(head, NumericHead):
                column = head.output_for(head.scaled(column))
            elif are_probabilities:
                require(
                    not ((column < 0) | (column > 1)).any(),
                    'The predictions lie outside 0 to 1. For logits, leave output="probability" out.',
                )
                column = column.logit(SMALLEST_PROBABILITY)
            columns.append(column)
        return torch.stack(columns, 1)

    def targets(self, task: Task) -> Targets:
        values = np.zeros_like(self.labels) if self.omits_labels else task.scaled(self.labels)
        return Targets.of(task, values, None if (self.weights == 1).all() else self.weights)


def _stacked(part: Any, names: tuple[Any, ...]) -> Tensor:
    """A tensor as it is, or a dict's as columns in the order of the prediction's names."""
    if not isinstance(part, Mapping):
        return torch.as_tensor(part)
    require(
        bool(names) and all(part.get(name) is not None for name in names),
        f"forward gave a dict with the keys {list(part)} for predictions named {list(names)}. "
        "Give both the same keys, with NaN for a missing label.",
    )
    columns = [torch.as_tensor(part[name]).reshape(-1).float() for name in names]
    require(len({len(column) for column in columns}) == 1, "forward must give each head one number per row.")
    return torch.stack(columns, 1)


def _by_head(prediction: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Both as fp32 `[rows, heads]`."""
    flatter, shaped = sorted((prediction, labels), key=Tensor.dim)
    is_flat = flatter.squeeze().dim() <= 1
    require(
        prediction.numel() == labels.numel() and (is_flat or len(prediction) == len(labels)),
        f"forward gave predictions of shape {list(prediction.shape)} for labels of shape {list(labels.shape)}; "
        "give one of each per row, or both as [rows, heads].",
    )
    is_one_head = shaped.dim() < 2 or (flatter.dim() < 2 and len(shaped) == 1)
    heads = 1 if is_one_head else shaped.shape[1:].numel()
    return prediction.reshape(-1, heads).float(), labels.reshape(-1, heads).float()


def _head(name: str, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray, *, is_number: bool) -> Head:
    known = ~np.isnan(labels) & (weights > 0)
    predictions, labels, weights = predictions[known], labels[known].astype(float), weights[known]
    require(known.any() and np.isfinite(labels).all(), f"The head {name!r} has no label, or one that is infinite.")
    if not is_number and np.isin(labels, (0, 1)).all():
        return Head(name)
    head = NumericHead.fitted(name, labels, weights)
    error = np.average(np.square(predictions - labels), weights=weights)
    require(
        len(np.unique(labels)) > (1 if is_number else 2) and not error > MAX_RELATIVE_ERROR * head.deviation**2,
        f"forward gave the head {name!r} labels other than 0 and 1. Turn them into two classes or, "
        "if they are numbers, give predictions in the same units.",
    )
    return head


def _unlabelled_head(
    name: str, predictions: np.ndarray, _: np.ndarray, weights: np.ndarray, *, is_number: bool
) -> Head:
    require(bool(weights.any()), f"The head {name!r} has the weight 0 in every row.")
    if not is_number:
        return Head(name)
    require(np.ptp(predictions[weights > 0]) > 0, f"The head {name!r} predicts the same number for every row.")
    return NumericHead.fitted(name, predictions.astype(float), weights)
