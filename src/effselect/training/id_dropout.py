"""Training rare values as OOV some of the time.

It stops a model from memorising them, and trains the OOV row even where no training value falls into it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from effselect.dataset import Dataset
from effselect.kernels import kernel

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
        draws = random.bit_generator.random_raw(len(ids) // 4 + 1).view(np.uint16)
        _replace(ids, draws, self._thresholds, self._oov_of_id)

    def on_device(self, place: torch.device) -> Callable[[Tensor, torch.Generator | None], Tensor]:
        """The same as a function of ids that lie on a device."""
        chances = torch.as_tensor(self._thresholds / np.float32(_LEVELS)).to(place)
        oov_of_id = torch.as_tensor(self._oov_of_id).to(place)
        return lambda ids, generator: torch.where(
            torch.rand(ids.shape, generator=generator, device=place) < chances[ids], oov_of_id[ids], ids
        )


@kernel()
def _replace(ids: np.ndarray, draws: np.ndarray, thresholds: np.ndarray, oov_of_id: np.ndarray) -> None:
    # Listed first and replaced afterwards, because a branch on a random draw is mispredicted.
    dropped, count = np.empty(len(ids) + 1, np.uint32), np.uint32(0)
    for i in range(len(ids)):
        dropped[count] = i
        count += np.uint32(draws[i] < thresholds[np.uint32(ids[i])])
    for place in dropped[:count]:
        ids[place] = oov_of_id[np.uint32(ids[place])]
