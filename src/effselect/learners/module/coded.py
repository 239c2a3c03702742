"""Modules that look up the ids of a compressed table: for its vectors, or for the rows of a plain table."""

# torch.jit does not declare the public names that it exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from effselect.errors import require
from effselect.learners.module.decoding_loops import fill_rows, fill_vectors
from effselect.learners.module.id_decoder import IdDecoder
from effselect.learners.module.key_decoder import rows_of

MOST_DECODED_BYTES = 32_768
"""A table or map that takes no more is also held decoded on a CPU, as starting a loop costs more than a look-up."""
MOST_KEPT_BYTES = 262_144
"""Of a result that is kept for the next call. In larger batches, decoding is a small share of a model's time."""
_FEWEST_KEPT_IDS = 32
"""Fewer are decoded as quickly as they are copied."""
_MOST_MISSES = 8
"""After so many copies in a row that no call took, a table keeps no more."""
_ID_TYPES = (torch.int64, torch.int32)


class _Coded(nn.Module):
    """Of the modules that share a decoder, one `holds_bytes`: it has them as `stored` in its `state_dict`."""

    if TYPE_CHECKING:  # TorchScript refuses annotated submodules
        decoder: Any
        _in_a_loop: Any
        _in_tensors: Any
        _from_decoded: Any

    def __init__(self, decoder: IdDecoder, holds_bytes: bool, first_column: int, bytes_per_id: int) -> None:
        super().__init__()
        self.first_column, self.is_small = first_column, decoder.num_embeddings * bytes_per_id <= MOST_DECODED_BYTES
        self.most_kept_ids = MOST_KEPT_BYTES // bytes_per_id
        self.decoder, self.holds_bytes, self.num_embeddings = decoder, holds_bytes, decoder.num_embeddings
        if holds_bytes:
            self.register_buffer("stored", decoder.stored)

    def forward(self, ids: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only under this test alone)
            if is_eager(ids):
                return self.eagerly(ids)
        return self._in_tensors(ids)

    @torch.jit.unused
    def eagerly(self, ids: Tensor) -> Tensor:
        """What `forward` gives if `is_eager(ids)`. A model may look up one id at a time, so each call here counts."""
        decoder: Any = self._modules["decoder"]  # a module finds its children slowly
        if decoder._buffers["stored"].is_cpu and ids.is_cpu and ids.dtype in _ID_TYPES:
            try:
                if not self.is_small:
                    found = self._once_for_two_calls(decoder, ids)
                    return self._in_tensors(ids) if found is None else found
                if (decoded := decoder.decoded.by_first_column.get(self.first_column)) is None:
                    keys = np.arange(self.num_embeddings)  # threads that meet here store equal tensors
                    decoded = decoder.decoded.by_first_column[self.first_column] = self._in_a_loop(
                        decoder, torch.from_numpy(keys), keys
                    )
                return self._from_decoded(decoded, ids)
            except (RuntimeError, IndexError):  # inside a transform of torch.func, or at an id that the table lacks
                pass
        return self._in_tensors(ids)

    def _once_for_two_calls(self, decoder: Any, ids: Tensor) -> Tensor | None:
        """Models such as DeepFM look up the same ids twice. The first call leaves a copy, which the second takes."""
        keys = ids.numpy().astype(np.int64, "C", copy=False).ravel()
        found: Tensor | None
        if not _FEWEST_KEPT_IDS <= len(keys) <= self.most_kept_ids:
            found = self._in_a_loop(decoder, ids, keys)
            return found
        held = decoder.decoded.by_first_column
        misses, kept_mark, found = held.pop(self.first_column, (0, None, None))  # so no two threads get one copy
        mark = (keys.tobytes(), ids.shape, ids.dtype, torch.is_inference_mode_enabled())
        if mark != kept_mark:
            found = self._in_a_loop(decoder, ids, keys)
            kept = (None, None) if found is None or misses >= _MOST_MISSES else (mark, found.clone())
            held[self.first_column] = (misses + 1, *kept)
        return found

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.decoder.decoded.by_first_column.clear()
        return super()._apply(fn, recurse)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if self.holds_bytes and (stored := state_dict.get(f"{prefix}stored")) is not None:
            loaded = IdDecoder(stored)
            for name in ("form", "num_embeddings", "columns", "padding"):
                found, wanted = getattr(loaded, name), getattr(self.decoder, name)
                require(
                    found == wanted,
                    f"{prefix}stored is of a table with {name} {found}, and this one has {wanted}. "
                    "Load it into the original model with effselect.load_shrunk.",
                )
            self.decoder.expand(loaded.stored.to(self.decoder.stored.device))
            self.stored = self.decoder.stored
        self.decoder.decoded.by_first_column.clear()
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class CodedVectors(_Coded):
    """From ids to vectors, whose columns are the codebook's from `first_column` on.

    `padding_vectors` has a row for each padding id of the decoder, and gives the width, the dtype and the device.
    An id that the original table refuses reaches a look-up that raises the same error, in an exported graph too.
    """

    padding_vectors: Tensor

    def __init__(
        self, decoder: IdDecoder, first_column: int, padding_vectors: Tensor, holds_bytes: bool = True
    ) -> None:
        super().__init__(decoder.to(padding_vectors.device), holds_bytes, first_column, 4 * padding_vectors.shape[1])
        self.embedding_dim = padding_vectors.shape[1]
        require(
            0 <= first_column <= decoder.columns - self.embedding_dim and len(padding_vectors) == len(decoder.padding),
            "The codes of a compressed table do not fit its columns or its padding. Load them into their own model.",
        )
        self.register_buffer("padding_vectors", padding_vectors.detach().clone(), persistent=len(padding_vectors) > 0)

    def _in_a_loop(self, decoder: Any, ids: Tensor, keys: np.ndarray) -> Tensor | None:
        padding_vectors: Any = self._buffers["padding_vectors"]
        width = self.embedding_dim
        found = np.empty((len(keys), width), np.float32)
        padded = fill_vectors(keys, found, self.num_embeddings, self.first_column, width, *decoder.loop_arguments)
        if padded < 0:
            return None
        vectors = torch.from_numpy(found if ids.dim() == 1 else found.reshape(*ids.shape, width))
        if padding_vectors.dtype != torch.float32:
            vectors = vectors.to(padding_vectors.dtype)
        for place, padding in enumerate(decoder.padding if padded else ()):
            vectors.view(-1, width)[torch.from_numpy(np.flatnonzero(keys == padding))] = padding_vectors[place]
        return vectors

    def _from_decoded(self, decoded: Tensor, ids: Tensor) -> Tensor:
        return torch.embedding(decoded, ids)

    def _in_tensors(self, ids: Tensor) -> Tensor:
        flat = ids.reshape(-1)
        vocabularies, tiers, numbers = self.decoder(flat)
        lengths = numbers.float() * rows_of(self.decoder.steps, tiers)
        checked = tiers.masked_fill((flat < 0) | (flat >= self.num_embeddings), self.decoder.tiers).type_as(ids)
        vectors = _combined(
            self.decoder.corners, checked, self.decoder.bases, vocabularies, lengths,
            self.decoder.vocabularies, self.decoder.axes, self.first_column, self.embedding_dim,
        )  # fmt: skip
        return _finished(vectors, ids, self.decoder.padding, self.padding_vectors, self.embedding_dim)


class CodedRows(_Coded):
    """From ids to the rows of a plain table: one for each padding id, and then each vocabulary's in turn.

    So id 0, which models compare with to find padding, is row 0 once the map is gone.
    As with `IdMap`, an id that the original table refuses gets the row after the last.
    """

    def __init__(self, decoder: IdDecoder, holds_bytes: bool = True) -> None:
        require(decoder.form == "rows", "These codes name no rows. Load them into their own model.")
        super().__init__(decoder, holds_bytes, 0, 8)

    @property
    def rows(self) -> int:
        return self.decoder.coded_rows + len(self.decoder.padding)

    def _in_a_loop(self, decoder: Any, ids: Tensor, keys: np.ndarray) -> Tensor | None:
        found = np.empty_like(keys)
        if not fill_rows(keys, found, self.num_embeddings, *decoder.loop_arguments):
            return None
        rows = torch.from_numpy(found if ids.dim() == 1 else found.reshape(ids.shape))
        return rows if ids.dtype == torch.int64 else rows.int()

    def _from_decoded(self, decoded: Tensor, ids: Tensor) -> Tensor:
        rows = (
            decoded.index_select(0, ids) if ids.dim() == 1 else decoded.index_select(0, ids.flatten()).view(ids.shape)
        )
        return rows if ids.dtype == torch.int64 else rows.int()

    def _in_tensors(self, ids: Tensor) -> Tensor:
        vocabularies, tiers, numbers = self.decoder(ids.reshape(-1))
        rows = rows_of(self.decoder.first_rows, tiers) + numbers[:, 0]
        rows = rows.masked_fill(rows >= rows_of(self.decoder.counts, vocabularies), 0)
        rows = (len(self.decoder.padding) + rows_of(self.decoder.row_starts, vocabularies) + rows).reshape_as(ids)
        for place, padding in enumerate(self.decoder.padding):
            rows = rows.masked_fill(ids == padding, place)
        return rows.masked_fill((ids < 0) | (ids >= self.num_embeddings), self.rows).type_as(ids)


@torch.jit.unused
def is_eager(ids: Tensor) -> bool:
    """Whether the ids are real, and no exporter or compiler is recording."""
    return not torch.compiler.is_compiling() and type(ids) is Tensor and not torch.jit.is_tracing()


def _combined(
    corners: Tensor,
    tiers: Tensor,
    bases: Tensor,
    vocabularies: Tensor,
    lengths: Tensor,
    vocabulary_count: int,
    axes: int,
    first_column: int,
    width: int,
) -> Tensor:
    """float32 `[ids, width]`, as `AxisArrays` says."""
    vectors = nn.functional.embedding(tiers, corners[:, first_column : first_column + width]).float()
    bases = bases[:, :, first_column : first_column + width].float()
    if vocabulary_count == 1:
        return vectors + lengths @ bases[0]
    # A basis for each id at once would take `axes` times the memory of the result.
    for axis in range(axes):
        vectors = vectors + lengths[:, axis : axis + 1] * rows_of(bases[:, axis], vocabularies)
    return vectors


def _finished(vectors: Tensor, ids: Tensor, padding: list[int], padding_vectors: Tensor, width: int) -> Tensor:
    """In the table's dtype and the shape of the ids, with each padding id's own vector."""
    vectors = vectors.to(padding_vectors.dtype).reshape(list(ids.shape) + [width])  # noqa: RUF005 (TorchScript)
    for place, padding_id in enumerate(padding):
        vectors = torch.where((ids == padding_id).unsqueeze(-1), padding_vectors[place], vectors)
    return vectors


# torch.fx records them as calls, so that its graph follows a later change of dtype or device.
torch.fx.wrap("_combined")
torch.fx.wrap("_finished")
