"""From the ids of a user's compressed table to their codes, in tensor operations that every exporter takes."""

# torch.jit does not declare the public names that it exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from effselect.errors import InputError
from effselect.learners.module.decoding_loops import CodeArrays
from effselect.lookup.code_map import AxisArrays, CodeMap
from effselect.lookup.id_ranges import IdRanges
from effselect.lookup.static_function import PRIMES
from effselect.lookup.varints import ByteReader


class IdDecoder(nn.Module):
    """The map and the codebooks of one group of tables, which share it. Its `state_dict` is empty: one of them saves
    `stored`. docs/lookup.md specifies the steps, and `effselect.lookup` explains the arrays.

    TorchScript takes no global constants, so the 48 bits of a word and the 32 of a prefix are spelled out.
    """

    padding: list[int]

    if TYPE_CHECKING:  # the buffers

        def __getattr__(self, name: str) -> Tensor: ...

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
        self.form, self.num_embeddings, self.padding = code_map.form, ranges.num_embeddings, list(ranges.padding)
        self.vocabularies = len(code_map.codebooks)
        self.tiers, self.axes = code_map.layout.widths.shape
        self.shard_count = code_map.function.shards.shape[1]
        self.arrays, self.meanings = CodeArrays.of(content, code_map, ranges), code_map.arrays
        """On the CPU, where the buffers share their memory."""
        self.columns = self.meanings.corners.shape[1] if isinstance(self.meanings, AxisArrays) else 0
        self.coded_rows = 0 if isinstance(self.meanings, AxisArrays) else int(self.meanings.counts.sum())
        constants = {
            "primes": PRIMES.copy(),
            "byte_offsets": np.arange(1, 7),
            "byte_weights": 256 ** np.arange(5, -1, -1),
            "word_places": np.arange(code_map.layout.word_counts.max())[:, None],
        }
        for name, array in (self.arrays._asdict() | self.meanings._asdict() | constants).items():
            buffer = stored if name == "stored" else torch.from_numpy(array).to(stored.device)
            self.register_buffer(name, buffer, persistent=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.expand(self.stored)  # or else a copy would hold each array twice

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The buffers follow the model's device, but not its dtype: float16 cannot hold a code's numbers."""
        return super()._apply(lambda buffer: buffer.to(fn(buffer).device), recurse)

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For flat ids: their vocabularies, their tiers as `CodeLayout` numbers them, and `[ids, axes]` numbers.

        An id that the table lacks gets the code of another.
        """
        keys = ids.long().unsqueeze(1) % self.num_embeddings
        vocabularies = (keys >= self.field_starts).long().sum(1) - 1
        roots = keys % self.primes + rows_of(self.salts, vocabularies)
        squares = roots * roots % self.primes
        cubes = squares * roots % self.primes

        shards = rows_of(self.shards, (squares[:, 0] + squares[:, 1]) % self.shard_count).unsqueeze(2)
        offsets = cubes.unsqueeze(1) + (shards[:, 2:3] + self.word_places) * squares.unsqueeze(1)
        positions = offsets % shards[:, 1:2] + shards[:, 0:1]
        # The first byte is added apart, as a runtime may sum integers in float64.
        first_bytes = positions >> 3
        loads = (_bytes_at(self.stored, first_bytes.unsqueeze(3) + self.byte_offsets) * self.byte_weights).sum(3)
        windows = (_bytes_at(self.stored, first_bytes) * (1 << 48) + loads).bitwise_right_shift(8 - positions % 8)
        words = _xor_of_low_bits(windows, cubes[:, 0:1] * cubes[:, 1:2])

        spans = ((words[:, 0:1] >> 16) >= rows_of(self.span_ends, vocabularies)).long().sum(1, keepdim=True)
        tiers = rows_of(self.span_tiers, vocabularies).gather(1, spans)[:, 0]
        shifted = words.gather(1, rows_of(self.places, tiers)).bitwise_right_shift(rows_of(self.shifts, tiers))
        return vocabularies, tiers, shifted % (rows_of(self.masks, tiers) + 1)


def rows_of(table: Tensor, places: Tensor) -> Tensor:
    return torch.index_select(table, 0, places)


def _bytes_at(stored: Tensor, places: Tensor) -> Tensor:
    return stored[places].long()


def _xor_of_low_bits(windows: Tensor, masks: Tensor) -> Tensor:
    """The low 48 bits of the XOR of `[ids, words, 4]` windows and `[ids, 1]` masks, none of them negative."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only under this test alone)
        if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
            # That exporter has no XOR of integers, and AND only from opset 18. So each bit is the parity of a sum.
            weights = torch.tensor([1 << bit for bit in range(48)], device=windows.device)
            sums = masks.unsqueeze(2) // weights
            for window in range(4):
                sums = sums + windows[:, :, window : window + 1] // weights
            return (sums % 2 * weights).sum(2)
    return (windows[:, :, 0] ^ windows[:, :, 1] ^ windows[:, :, 2] ^ windows[:, :, 3] ^ masks) % (1 << 48)


# torch.fx cannot trace them, and records them as calls.
torch.fx.wrap("_bytes_at")
torch.fx.wrap("_xor_of_low_bits")
