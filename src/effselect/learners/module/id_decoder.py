"""From the ids of a user's compressed table to their codes."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from effselect.errors import InputError
from effselect.learners.module.decoding_loops import CodeArrays
from effselect.learners.module.key_decoder import KeyDecoder
from effselect.lookup.code_map import AxisArrays, CodeMap
from effselect.lookup.id_ranges import IdRanges
from effselect.lookup.varints import ByteReader


class IdDecoder(KeyDecoder):
    """The map and the codebooks of one group of tables, which share it. Its `state_dict` is empty: one of them saves
    `stored`.
    """

    padding: list[int]

    def __init__(self, stored: bytes | Tensor) -> None:
        super().__init__()
        self.expand(torch.tensor(np.frombuffer(stored, np.uint8)) if isinstance(stored, bytes) else stored.clone())

    def expand(self, stored: Tensor) -> None:
        """Take these bytes, and derive all else from them, on their device."""
        try:
            reader = ByteReader(content := stored.cpu().contiguous().numpy())
            code_map = CodeMap(reader)
            ranges = IdRanges.read(reader, len(code_map.codebooks))
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"The codes of a compressed table are damaged: {error}. Save the model again.") from error
        self.hold(stored, code_map, CodeArrays.of(content, code_map, ranges.field_starts, ranges.padding))
        self.loop_arguments = ((*self.arrays,), *self.meanings)
        self.decoded = SimpleNamespace(by_first_column={})
        """A small table decoded whole, or a large one's last result. TorchScript would store a bare dict."""
        self.num_embeddings, self.padding = ranges.num_embeddings, list(ranges.padding)
        self.columns = self.meanings.corners.shape[1] if isinstance(self.meanings, AxisArrays) else 0
        self.coded_rows = 0 if isinstance(self.meanings, AxisArrays) else int(self.meanings.counts.sum())

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"decoded": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.expand(self.stored)  # or else a copy would hold each array twice

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For flat ids: their vocabularies, their tiers as `CodeLayout` numbers them, and `[ids, axes]` numbers.

        An id that the table lacks gets the code of another.
        """
        keys = ids.long().unsqueeze(1) % self.num_embeddings
        vocabularies = (keys >= self.field_starts).long().sum(1) - 1
        tiers, numbers = self.codes(vocabularies, keys % self.primes)
        return vocabularies, tiers, numbers
