"""The whole model as tensor operations, from the 64-bit hashes of values to predictions."""

import numpy as np
import torch
from torch import Tensor, nn

from effselect.dataset import Layout
from effselect.dataset.layout import shared_row
from effselect.learners.module.decoding_loops import CodeArrays
from effselect.learners.module.key_decoder import KeyDecoder, rows_of
from effselect.lookup.code_layout import stacked
from effselect.lookup.codebooks import AxisCodebook, from_exponents
from effselect.lookup.keys import value_keys
from effselect.lookup.static_function import PRIMES, READ_AHEAD
from effselect.lookup.table import Lookup
from effselect.runs.exports.int8 import Int8Table
from effselect.runs.exports.onnx_model import PADDING


class HashedGraph(nn.Module):
    """Takes `[batch, fields]` hashes of the single-valued fields, then `[batch, length]` for each list. With hashed
    rows, the values' CRCs follow in the same shapes. All are int64, which every runtime and language has.
    """

    def __init__(self, lookup: Lookup, layout: Layout, int8: Int8Table | None, dense: nn.Module) -> None:
        super().__init__()
        self.table = _CodedTable(lookup) if lookup.form == "codes" else _RowTable(lookup, layout, int8)
        self.dense = dense
        self.single_vocabularies = torch.from_numpy(layout.field_vocabularies[layout.single_fields])
        self.list_vocabularies = layout.field_vocabularies[layout.list_fields].tolist()
        self.missing_vectors = torch.from_numpy(lookup.vectors(self.list_vocabularies, value_keys([""])))
        self.order = torch.from_numpy(np.argsort(np.append(layout.single_fields, layout.list_fields)))

    def forward(self, inputs: list[Tensor]) -> Tensor:
        singles = len(self.single_vocabularies)
        count = (singles > 0) + len(self.list_vocabularies)
        hashes, crcs, lists = inputs[:count], inputs[count:], inputs[singles > 0 : count]
        vocabularies = [self.single_vocabularies] if singles else []
        for elements, vocabulary in zip(lists, self.list_vocabularies, strict=True):
            vocabularies.append(torch.full(elements.shape[1:], vocabulary, dtype=torch.int64))
        vectors = self.table(torch.cat(vocabularies), *(torch.cat(parts, 1) for parts in (hashes, crcs) if parts))
        if not lists:
            return self.dense([vectors])
        parts, start = [vectors[:, :singles]] if singles else [], singles
        for elements, missing in zip(lists, self.missing_vectors, strict=True):
            present = (elements != PADDING).float()[:, :, None]
            lengths = present.sum(1, keepdim=True)
            sums = (vectors.narrow(1, start, elements.shape[1]) * present).sum(1, keepdim=True)
            parts.append(torch.where(lengths > 0, sums / lengths.clamp_min(1), missing))
            start += elements.shape[1]
        return self.dense([torch.cat(parts, 1)[:, self.order]])


class _KeyedTable(nn.Module):
    """Gives `[batch, places, columns]` vectors, from a vocabulary for each place and `[batch, places]` hashes."""

    def __init__(self, lookup: Lookup) -> None:
        super().__init__()
        code_map, function = lookup.code_map, lookup.code_map.function
        bits = torch.tensor(function.bits[: function.shards[1].sum() // 8 + READ_AHEAD])
        self.decoder = KeyDecoder().hold(bits, code_map, CodeArrays.of(function.bits, code_map))
        self.sign_remainders = torch.tensor([2**64 % prime for prime in PRIMES.tolist()])

    def codes(self, vocabularies: Tensor, hashes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each hash's vocabulary, tier and numbers, in one flat order."""
        keys, vocabularies = hashes.flatten()[:, None], vocabularies.expand_as(hashes).flatten()
        # A hash from 2 ** 63 up comes as a negative number, which is 2 ** 64 too small.
        remainders = (keys + (keys < 0) * self.sign_remainders) % self.decoder.primes
        return vocabularies, *self.decoder.codes(vocabularies, remainders)


class _CodedTable(_KeyedTable):
    """The form `codes`. It starts from the codebooks' own numbers, which take far fewer bytes than `AxisArrays`."""

    def __init__(self, lookup: Lookup) -> None:
        super().__init__(lookup)
        books = [book for book in lookup.codebooks if isinstance(book, AxisCodebook)]
        units = from_exponents(np.array([book.unit_exponent for book in books])).astype(np.float32)[:, None]
        self.origins, self.units = torch.tensor(np.array([book.origin for book in books])), torch.tensor(units)
        self.directions = (self.decoder.bases / self.units[:, None]).round()
        self.centres = torch.tensor(stacked([book.centres for book in books]), dtype=torch.float32)

    def forward(self, vocabularies: Tensor, hashes: Tensor) -> Tensor:
        _, tiers, numbers = self.codes(vocabularies, hashes)
        steps_from_centres = (2 * numbers - rows_of(self.decoder.masks, tiers)).float() / 2
        lengths = rows_of(self.centres, tiers) + rows_of(self.decoder.steps, tiers) * steps_from_centres
        by_place = lengths.view(*hashes.shape, self.decoder.axes).transpose(0, 1)
        offsets = (by_place @ rows_of(self.directions, vocabularies)).transpose(0, 1)
        return rows_of(self.origins, vocabularies) + offsets * rows_of(self.units, vocabularies)


class _RowTable(_KeyedTable):
    """The form `rows`, and hashed rows for the values that the lookup does not hold."""

    def __init__(self, lookup: Lookup, layout: Layout, int8: Int8Table | None) -> None:
        super().__init__(lookup)
        self.table = int8.codes if int8 else torch.from_numpy(lookup.table)
        self.scales = int8.scales if int8 else None
        self.values, self.hashed = torch.tensor(layout.values), torch.tensor(layout.hashed)

    def forward(self, vocabularies: Tensor, hashes: Tensor, crcs: Tensor | None = None) -> Tensor:
        rows = self.decoder.table_rows(*self.codes(vocabularies, hashes)).view_as(hashes)
        if crcs is not None:
            shared = shared_row(crcs % 2**31, rows_of(self.values, vocabularies), rows_of(self.hashed, vocabularies))
            rows = rows + (rows == rows_of(self.decoder.row_starts, vocabularies)) * shared
        vectors = nn.functional.embedding(rows, self.table).float()
        return vectors if self.scales is None else vectors * rows_of(self.scales, vocabularies)
