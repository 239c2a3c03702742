"""A smaller model's state as it is stored, and the tables that such a state describes."""

import json
import zlib
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from effselect.errors import require
from effselect.learners.module.coded import CodedRows, CodedVectors
from effselect.learners.module.id_decoder import IdDecoder
from effselect.learners.module.id_map import BUFFERS, IdMap, SharedRowMap
from effselect.learners.module.replacing import Replacement, SmallerTable
from effselect.learners.module.shrunk import Table
from effselect.learners.module.tables import plain_tables

OTHER_NAMES = "effselect.other_names"
"""JSON from each further name of a tensor to the stored one. It is a tensor, since loaders drop a file's metadata."""
WRAPPED_AS = ("module", "_orig_mod")
"""What the parallel wrappers and `torch.compile` call the model inside them."""
STORED = "stored"
"""The buffer that holds a group's codes, in one of its tables."""
BORROWED = "borrowed"
"""The buffer in each of its other tables: the checksum of those codes, and this table's first column in them."""


def joined(*names: str) -> str:
    """A submodule's full name. The model's own is empty."""
    return ".".join(filter(None, names))


def state_bytes(modules: Iterable[nn.Module]) -> int:
    stored = {id(part): part for module in modules for part in module.state_dict(keep_vars=True).values()}
    return sum(part.nbytes for part in stored.values() if isinstance(part, Tensor))


def stored_state(model: nn.Module) -> dict[str, Tensor]:
    """The `state_dict` on the CPU, with each tensor once."""
    state = model.state_dict(keep_vars=True)
    require(
        all(isinstance(part, Tensor) and not part.is_quantized for part in state.values()),
        "The model's state holds more than plain tensors, as a quantised one does. Save it before quantising, "
        "or give its state_dict to torch.save.",
    )
    stored_names = {id(tensor): name for name, tensor in reversed(state.items())}
    others = {name: stored_names[id(tensor)] for name, tensor in state.items() if stored_names[id(tensor)] != name}
    # Copied, as safetensors refuses tensors that share memory.
    tensors = {name: state[name].detach().to("cpu", copy=True).contiguous() for name in state if name not in others}
    if others:
        tensors[OTHER_NAMES] = torch.frombuffer(bytearray(json.dumps(others).encode()), dtype=torch.uint8)
    return tensors


def whole_state(stored: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """The inverse of `stored_state`."""
    if OTHER_NAMES not in stored:
        return stored
    state = dict(stored)
    others = json.loads(state.pop(OTHER_NAMES).cpu().numpy().tobytes())
    return state | {name: state[stored_name] for name, stored_name in others.items()}


def unwrapped(state: Mapping[str, Tensor], model: nn.Module) -> Mapping[str, Tensor]:
    """Without the prefixes of the wrappers that the saved model was in, and this one is not."""
    for wrapper in WRAPPED_AS:
        if state and not hasattr(model, wrapper) and all(name.startswith(f"{wrapper}.") for name in state):
            return unwrapped({name.partition(".")[2]: tensor for name, tensor in state.items()}, model)
    return state


def coded_vectors(decoder: IdDecoder, first_column: int, padding: Tensor, holds_bytes: bool) -> CodedVectors:
    vectors = CodedVectors(decoder, first_column, padding, holds_bytes)
    if not holds_bytes:
        vectors.register_buffer(BORROWED, _borrowed(decoder, first_column).to(padding.device))
    return vectors


def shared_row_map(decoder: IdDecoder, device: torch.device, holds_bytes: bool) -> SharedRowMap:
    coded = CodedRows(decoder.to(device), holds_bytes)
    if not holds_bytes:
        coded.register_buffer(BORROWED, _borrowed(decoder, 0).to(device))
    return SharedRowMap(coded)


def stored_tables(model: nn.Module, state: Mapping[str, Tensor]) -> dict[str, Replacement]:
    """By name, a replacement of the right form and size for each table that is shrunk or compressed in the state."""
    reader = _TableReader(state)
    found = {name: reader.replacement(name, table) for name, (table, *_) in plain_tables(model)[0].items()}
    return {name: replacement for name, replacement in found.items() if replacement is not None}


class _TableReader:
    """Tables that shared a map or codes share them again."""

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        self._state, self._id_maps = state, list[IdMap]()
        holders = [name for name in state if f".{name}".endswith((f".vectors.{STORED}", f".coded.{STORED}"))]
        self._decoders = {name: IdDecoder(state[name]) for name in holders}
        self._by_checksum = {_checksum(decoder): decoder for decoder in self._decoders.values()}

    def replacement(self, name: str, table: Table) -> Replacement | None:
        path, weight = name.split("."), table.weight
        if found := self._decoder(joined(name, "vectors"), table):
            decoder, first_column, holds_bytes = found
            require(
                first_column + table.embedding_dim <= decoder.columns,
                f"The saved state is of another model: {name!r} has another width.",
            )
            padding = weight.new_zeros(len(decoder.padding), table.embedding_dim)
            return coded_vectors(decoder, first_column, padding, holds_bytes)
        # A collection keeps the id maps beside its tables.
        for prefix in (joined(name, "id_map"), joined(*path[:-2], "id_maps", path[-1])):
            found = self._decoder(f"{prefix}.coded", table)
            id_map = shared_row_map(found[0], weight.device, found[2]) if found else self._id_map(prefix, table)
            if id_map:
                return SmallerTable(weight.new_empty(id_map.rows, table.embedding_dim), id_map)
        return None

    def _decoder(self, prefix: str, table: Table) -> tuple[IdDecoder, int, bool] | None:
        """With the table's first column, and whether it holds the codes."""
        decoder, first_column = self._decoders.get(f"{prefix}.{STORED}"), 0
        if (borrowed := self._state.get(f"{prefix}.{BORROWED}")) is not None:
            checksum, first_column = borrowed.tolist()
            require(checksum in self._by_checksum, f"The saved state lacks the codes of {prefix!r}. Give all of it.")
            decoder = self._by_checksum[checksum]
        if decoder is None:
            return None
        require(
            decoder.num_embeddings == table.num_embeddings,
            f"The saved state is of another model: {prefix!r} is for {decoder.num_embeddings:,} ids, "
            f"and its table has {table.num_embeddings:,}.",
        )
        return decoder, first_column, borrowed is None

    def _id_map(self, prefix: str, table: Table) -> IdMap | None:
        if not all(f"{prefix}.{part}" in self._state for part in BUFFERS):
            return None
        kept_ids, starts, columns = (
            self._state[f"{prefix}.{part}"].to(table.weight.device, copy=True) for part in BUFFERS
        )
        require(
            bool((kept_ids < table.num_embeddings).all()),
            f"The saved state is of another model: the table of {prefix!r} has too few rows for its ids.",
        )
        self._id_maps.append(id_map := IdMap(kept_ids, starts, columns, table.num_embeddings))
        return next(other for other in self._id_maps if _are_equal(other, id_map))


def _are_equal(first: IdMap, second: IdMap) -> bool:
    is_alike = first.num_embeddings == second.num_embeddings and first.kept_ids.device == second.kept_ids.device
    return is_alike and all(map(torch.equal, first.buffers(), second.buffers()))


def _borrowed(decoder: IdDecoder, first_column: int) -> Tensor:
    return torch.tensor([_checksum(decoder), first_column], dtype=torch.int32)


def _checksum(decoder: IdDecoder) -> int:
    return zlib.crc32(decoder.stored.cpu().numpy().data) - 2**31
