"""From keys to their codes, in tensor operations that every exporter takes."""

# torch.jit does not declare the public names that it exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor, nn

from effselect.learners.module.decoding_loops import CodeArrays
from effselect.lookup.code_map import CodeMap
from effselect.lookup.static_function import PRIMES


class KeyDecoder(nn.Module):
    """A `CodeMap` as buffers that are not saved. docs/lookup.md specifies the steps, and `effselect.lookup` explains
    the arrays. A key comes as its four remainders by `primes`, since tensors have no unsigned 64-bit arithmetic.

    TorchScript takes no global constants, so the 48 bits of a word and the 32 of a prefix are spelled out.
    """

    if TYPE_CHECKING:  # the buffers

        def __getattr__(self, name: str) -> Tensor: ...

    def hold(self, stored: Tensor, code_map: CodeMap, arrays: CodeArrays) -> Self:
        """`stored` has the bytes of `arrays.stored`, on the device that all buffers go to."""
        self.form, self.vocabularies = code_map.form, len(code_map.codebooks)
        self.tiers, self.axes = code_map.layout.widths.shape
        self.shard_count = code_map.function.shards.shape[1]
        self.arrays, self.meanings = arrays, code_map.arrays
        """On the CPU, where the buffers share their memory."""
        constants = {
            "primes": PRIMES.copy(),
            "byte_offsets": np.arange(1, 7).reshape(-1, 1, 1, 1),  # onnxruntime is slow to broadcast a last axis
            "byte_weights": 256 ** np.arange(5, -1, -1).reshape(-1, 1, 1, 1),
            "word_places": np.arange(code_map.layout.word_counts.max())[:, None],
        }
        for name, array in (self.arrays._asdict() | self.meanings._asdict() | constants).items():
            buffer = stored if name == "stored" else torch.from_numpy(array).to(stored.device)
            self.register_buffer(name, buffer, persistent=False)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The buffers follow the model's device, but not its dtype: float16 cannot hold a code's numbers."""
        return super()._apply(lambda buffer: buffer.to(fn(buffer).device), recurse)

    def codes(self, vocabularies: Tensor, remainders: Tensor) -> tuple[Tensor, Tensor]:
        """For `[keys, 4]` remainders: the tiers as `CodeLayout` numbers them, and `[keys, axes]` numbers."""
        roots = remainders + rows_of(self.salts, vocabularies)
        squares = roots * roots % self.primes
        cubes = squares * roots % self.primes

        shards = rows_of(self.shards, (squares[:, 0] + squares[:, 1]) % self.shard_count).unsqueeze(2)
        offsets = cubes.unsqueeze(1) + (shards[:, 2:3] + self.word_places) * squares.unsqueeze(1)
        positions = offsets % shards[:, 1:2] + shards[:, 0:1]
        # The first byte is added apart, as a runtime may sum integers in float64.
        first_bytes = positions >> 3
        loads = (_bytes_at(self.stored, first_bytes + self.byte_offsets) * self.byte_weights).sum(0)
        windows = (_bytes_at(self.stored, first_bytes) * (1 << 48) + loads).bitwise_right_shift(8 - positions % 8)
        words = _xor_of_low_bits(windows, cubes[:, 0:1] * cubes[:, 1:2])

        spans = ((words[:, 0:1] >> 16) >= rows_of(self.span_ends, vocabularies)).long().sum(1, keepdim=True)
        tiers = rows_of(self.span_tiers, vocabularies).gather(1, spans)[:, 0]
        shifted = words.gather(1, rows_of(self.places, tiers)).bitwise_right_shift(rows_of(self.shifts, tiers))
        return tiers, shifted % (rows_of(self.masks, tiers) + 1)

    def table_rows(self, vocabularies: Tensor, tiers: Tensor, numbers: Tensor) -> Tensor:
        """Of the form `rows`: the codes' rows among those of all vocabularies."""
        rows = rows_of(self.first_rows, tiers) + numbers[:, 0]
        rows = rows.masked_fill(rows >= rows_of(self.counts, vocabularies), 0)
        return rows_of(self.row_starts, vocabularies) + rows


def rows_of(table: Tensor, places: Tensor) -> Tensor:
    return torch.index_select(table, 0, places)


def _bytes_at(stored: Tensor, places: Tensor) -> Tensor:
    """onnxruntime gathers several times as fast as it indexes."""
    return stored.gather(0, places.reshape(-1)).reshape_as(places).long()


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
