"""Modules that look up the ids of a compressed table: for its vectors, or for the rows of a plain table."""

# torch.jit does not declare the public names that it exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from effselect.errors import require
from effselect.learners.module.decoding_loops import fill_rows, fill_vectors
from effselect.learners.module.id_decoder import IdDecoder
from effselect.learners.module.key_decoder import rows_of


class _Coded(nn.Module):
    """Of the modules that share a decoder, one `holds_bytes`: it has them as `stored` in its `state_dict`."""

    if TYPE_CHECKING:  # TorchScript refuses annotated submodules
        decoder: Any

    def __init__(self, decoder: IdDecoder, holds_bytes: bool) -> None:
        super().__init__()
        self.decoder, self.holds_bytes, self.num_embeddings = decoder, holds_bytes, decoder.num_embeddings
        if holds_bytes:
            self.register_buffer("stored", decoder.stored)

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
        super().__init__(decoder.to(padding_vectors.device), holds_bytes)
        self.first_column, self.embedding_dim = first_column, padding_vectors.shape[1]
        require(
            0 <= first_column <= decoder.columns - self.embedding_dim and len(padding_vectors) == len(decoder.padding),
            "The codes of a compressed table do not fit its columns or its padding. Load them into their own model.",
        )
        self.register_buffer("padding_vectors", padding_vectors.detach().clone(), persistent=len(padding_vectors) > 0)

    def forward(self, ids: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only under this test alone)
            if _is_eager(ids):
                return self._in_a_loop(ids)
        return self._in_tensors(ids)

    @torch.jit.unused
    def _in_a_loop(self, ids: Tensor) -> Tensor:
        # A module finds its children slowly, and a batch may be a single id.
        decoder: Any = self._modules["decoder"]
        padding_vectors: Any = self._buffers["padding_vectors"]
        if not padding_vectors.is_cpu or (keys := _flat_keys(ids)) is None:
            return self._in_tensors(ids)
        found = np.empty((len(keys), self.embedding_dim), np.float32)
        if not fill_vectors(keys, self.num_embeddings, self.first_column, found, (*decoder.arrays,), *decoder.meanings):
            return self._in_tensors(ids)
        vectors = torch.from_numpy(found.reshape(*ids.shape, self.embedding_dim))
        if padding_vectors.dtype != torch.float32:
            vectors = vectors.to(padding_vectors.dtype)
        for place, padding in enumerate(decoder.padding):
            if len(padded := np.flatnonzero(keys == padding)):
                vectors.view(len(keys), -1)[torch.from_numpy(padded)] = padding_vectors[place]
        return vectors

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
    """From ids to the rows of a plain table: each vocabulary's in turn, and then one for each padding id.

    As with `IdMap`, an id that the original table refuses gets the row after the last.
    """

    def __init__(self, decoder: IdDecoder, holds_bytes: bool = True) -> None:
        require(decoder.form == "rows", "These codes name no rows. Load them into their own model.")
        super().__init__(decoder, holds_bytes)

    @property
    def rows(self) -> int:
        return self.decoder.coded_rows + len(self.decoder.padding)

    def forward(self, ids: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only under this test alone)
            if _is_eager(ids):
                return self._in_a_loop(ids)
        return self._in_tensors(ids)

    @torch.jit.unused
    def _in_a_loop(self, ids: Tensor) -> Tensor:
        decoder: Any = self._modules["decoder"]
        if (keys := _flat_keys(ids)) is None:
            return self._in_tensors(ids)
        found = np.empty_like(keys)
        if not fill_rows(keys, self.num_embeddings, found, (*decoder.arrays,), *decoder.meanings):
            return self._in_tensors(ids)
        for place, padding in enumerate(decoder.padding):
            found[keys == padding] = decoder.coded_rows + place
        return torch.from_numpy(found.reshape(ids.shape)).type_as(ids)

    def _in_tensors(self, ids: Tensor) -> Tensor:
        vocabularies, tiers, numbers = self.decoder(ids.reshape(-1))
        rows = self.decoder.table_rows(vocabularies, tiers, numbers).reshape_as(ids)
        for place, padding in enumerate(self.decoder.padding):
            rows = rows.masked_fill(ids == padding, self.decoder.coded_rows + place)
        return rows.masked_fill((ids < 0) | (ids >= self.num_embeddings), self.rows).type_as(ids)


@torch.jit.unused
def _is_eager(ids: Tensor) -> bool:
    """Whether the ids are real, and no exporter or compiler is recording."""
    return not torch.compiler.is_compiling() and type(ids) is Tensor and not torch.jit.is_tracing()


def _flat_keys(ids: Tensor) -> np.ndarray | None:
    """None unless these are whole numbers that NumPy can see."""
    if not ids.is_cpu or ids.dtype not in (torch.int64, torch.int32):
        return None
    try:
        return ids.numpy().astype(np.int64, "C").ravel()
    except RuntimeError:  # inside a transform of torch.func
        return None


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
