"""Letting held-out labels say which parts of the vectors a model has overfitted, and which it has been too timid about.

Values are grouped by how often they were seen, and their vectors split into groups of axes. Each such part gets one
factor, from a Bayesian linear regression of the labels' residuals. What that gains can be spent on fewer bits.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from effselect.compression.sensitivity import UNKNOWN_EXAMPLE, Sensitivities
from effselect.compression.space import Space
from effselect.kernels import kernel

COUNT_CLASSES = np.array([2, 6, 24, 100])
AXIS_GROUPS = np.array([1, 3, 7, 11])
# So many of the largest vocabularies have factors of their own, and the others share theirs.
OWN_FACTORS = 3
SHAPE = (OWN_FACTORS + 1, len(COUNT_CLASSES) + 1, len(AXIS_GROUPS) + 1)
# The standard deviations of a factor that are tried: one part that all vocabularies share, and one of their own.
SHARED_DEVIATIONS, OWN_DEVIATIONS = (0, 0.1, 0.3), (0.01, 0.1, 0.2)
# The factors of classes or groups that lie this far apart are correlated by 1 / e.
CORRELATION_LENGTH = 2
# In nats, against factors of 1. With less, the change would mostly be noise for the gate to see through.
LEAST_EVIDENCE = 1


def rescaling_moves(
    spaces: Sequence[Space], counts: Sequence[np.ndarray], held_out: Sensitivities
) -> list[np.ndarray] | None:
    """How far to move each vocabulary's points; None where the labels show nothing to mend."""
    places = np.argsort([-len(space.weights) for space in spaces], kind="stable").argsort().clip(max=OWN_FACTORS)
    classes = [
        place * SHAPE[1] + COUNT_CLASSES.searchsorted(seen, "right") for place, seen in zip(places, counts, strict=True)
    ]
    features = np.zeros((held_out.examples, SHAPE[0] * SHAPE[1], SHAPE[2]), np.float32)
    for space, of_ids, part in zip(spaces, classes, held_out.occurrences, strict=True):
        used = np.flatnonzero((part.examples != UNKNOWN_EXAMPLE) & space.may_code[part.ids])
        effects = part.gradients(used) @ space.vectors_at(space.axes).T.astype(np.float32)
        effects *= space.coordinates(part.ids[used])
        _add_effects(part.examples[used], of_ids[part.ids[used]], _groups(space), effects, features)
    if (changes := _factor_changes(features.reshape(held_out.examples, -1), held_out)) is None:
        return None
    changes = changes.reshape(features.shape[1:]).astype(np.float32)
    return [
        (space.coordinates() * changes[:, _groups(space)][of_ids] * space.may_code[:, None]) @ space.axes
        for space, of_ids in zip(spaces, classes, strict=True)
    ]


def _groups(space: Space) -> np.ndarray:
    return AXIS_GROUPS.searchsorted(np.arange(len(space.axes)), "right")


def _factor_changes(features: np.ndarray, held_out: Sensitivities) -> np.ndarray | None:
    """Each factor less 1: its posterior mean, under the prior that explains the labels best."""
    heads, pulls, curvatures = len(held_out.outputs), 0, 0
    for head, (ones, outputs, steps) in enumerate(held_out.outputs.astype(float)):
        # A shift and a scale of the outputs are taken out, as a model may be off by those on purpose.
        calibration = np.column_stack([ones, outputs])
        steps -= calibration @ np.linalg.lstsq(calibration, steps)[0]
        noise, of_head = np.square(steps).sum() / max(np.count_nonzero(ones), 1) or np.inf, features[head::heads]
        pulls, curvatures = pulls + steps.astype(np.float32) @ of_head / noise, curvatures + of_head.T @ of_head / noise
    best, most_evidence = None, LEAST_EVIDENCE
    smooth = np.kron(
        *(np.exp(-np.abs(np.subtract.outer(*[np.arange(size)] * 2)) / CORRELATION_LENGTH) for size in SHAPE[1:])
    )
    for shared, own in product(SHARED_DEVIATIONS, OWN_DEVIATIONS):
        prior = np.kron(shared**2 + own**2 * np.eye(SHAPE[0]), smooth)
        system = np.eye(len(prior)) + prior @ curvatures
        changes = np.linalg.solve(system, prior @ pulls)
        if (evidence := (changes @ pulls - np.linalg.slogdet(system).logabsdet) / 2) > most_evidence:
            best, most_evidence = changes, evidence
    return best


@kernel()
def _add_effects(
    examples: np.ndarray, classes: np.ndarray, groups: np.ndarray, effects: np.ndarray, features: np.ndarray
) -> None:
    for i in range(len(examples)):
        for axis in range(len(groups)):
            features[examples[i], classes[i], groups[axis]] += effects[i, axis]
