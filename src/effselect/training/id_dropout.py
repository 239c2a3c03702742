"""Training rare values as OOV some of the time.

It stops a model from memorising them, and trains the OOV row even where no training value falls into it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from effselect.dataset import Dataset
from effselect.kernels import kernel
from effselect.models.tensors import on_device

# Even frequent values are sometimes dropped, so that every OOV row is trained.
MIN_PROBABILITY = 0.01
_LEVELS = 2**16


class IdDropout:
    def __init__(self, dataset: Dataset, strength: float) -> None:
        layout = dataset.layout
        probability = np.maximum(strength / np.maximum(strength + dataset.occurrences, 1), MIN_PROBABILITY)
        self._thresholds = np.minimum(probability * _LEVELS, _LEVELS - 1).astype(np.uint16)
        self._oov_of_id = layout.starts.astype(np.int32)[layout.vocabulary_of_ids()]

    def apply(self, ids: np.ndarray, random: np.random.Generator) -> None:
        """Replace some of the ids, in place."""
        _replace(ids, _draws(len(ids), random), self._thresholds, self._oov_of_id)

    def on_device(self, place: torch.device) -> Callable[[Tensor, np.random.Generator], Tensor]:
        """A function of ids that lie on a device, which replaces the very ids that `apply` would."""
        thresholds, oov_of_id = on_device(self._thresholds.astype(np.int32), place), on_device(self._oov_of_id, place)

        def dropped(ids: Tensor, random: np.random.Generator) -> Tensor:
            # PyTorch has few operators for uint16, so the bits travel as int16.
            draws = on_device(_draws(len(ids), random).view(np.int16), place).int() & (_LEVELS - 1)
            return torch.where(draws < thresholds[ids], oov_of_id[ids], ids)

        return dropped


def _draws(count: int, random: np.random.Generator) -> np.ndarray:
    """Uniform uint16, four from each of the generator's words."""
    return random.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count]


@kernel()
def _replace(ids: np.ndarray, draws: np.ndarray, thresholds: np.ndarray, oov_of_id: np.ndarray) -> None:
    # Listed first and replaced afterwards, because a branch on a random draw is mispredicted.
    dropped, count = np.empty(len(ids) + 1, np.uint32), np.uint32(0)
    for i in range(len(ids)):
        dropped[count] = i
        count += np.uint32(draws[i] < thresholds[np.uint32(ids[i])])
    for place in dropped[:count]:
        ids[place] = oov_of_id[np.uint32(ids[place])]
