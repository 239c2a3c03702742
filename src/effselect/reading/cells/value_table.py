"""A hash table that numbers distinct values, and the stable hash of those it does not hold."""

import zlib
from typing import NamedTuple

import numba
import numpy as np

from effselect.errors import require
from effselect.kernels import kernel
from effselect.reading.cells.texts import PADDING, Texts, byte_at, value_span
from effselect.reading.limits import MAX_TEXT_BYTES

_FIRST_CAPACITY = 1024  # small, as there may be thousands of tables
_SLOTS_PER_VALUE = 2  # at most half full, so that most values lie in their first slot
_BLOCK = 512  # texts that are looked up together; their keys and slots fit the processor's first cache
_HASHED = np.uint64(0xFE)
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing
_ALL_BITS = np.uint64(2**64 - 1)
# zlib inverts its register before and after, so these arguments give the plain CRC-32 table.
_CRC_TABLE = np.array([zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)], np.uint32)


class _Storage(NamedTuple):
    """An open-addressing table with linear probing, as the compiled loops take it."""

    slots: np.ndarray
    """A value's number, or -1 where the slot is empty."""
    keys: np.ndarray
    """By number, each value's `_key`. Its text is in `data`, at its `spans`."""
    data: np.ndarray
    spans: np.ndarray


class ValueTable:
    """Canonical values, numbered from 0 in the order in which they were first met."""

    def __init__(self) -> None:
        self._size = 0
        self._slots = np.full(_FIRST_CAPACITY * _SLOTS_PER_VALUE, -1, np.int32)
        self._keys = np.empty(_FIRST_CAPACITY, np.uint64)
        self._spans = np.empty((_FIRST_CAPACITY, 2), np.uint32)
        self._data = np.empty(_FIRST_CAPACITY * 8, np.uint8)

    def __len__(self) -> int:
        return self._size

    @property
    def texts(self) -> Texts:
        used = int(self._spans[self._size - 1, 1]) if self._size else 0
        return Texts(self._data[: used + PADDING], self._spans[: self._size])

    def add(self, texts: Texts) -> np.ndarray:
        """The number of each text's value, as int32."""
        numbers, done = np.empty(len(texts), np.int32), 0
        scratch = np.empty((2, _BLOCK), np.uint64)
        while True:
            done, self._size = _add(texts.data, texts.spans, done, self._storage, self._size, numbers, scratch)
            if done == len(texts):
                return numbers
            self._grow()

    def find(self, texts: Texts, ids: np.ndarray) -> np.ndarray:
        """`ids[number]` for the values in the table, and `~hash` for the others."""
        found = np.empty(len(texts.spans), np.int32)
        _find(texts.data, texts.spans, self._storage, ids, found)
        return found

    @property
    def _storage(self) -> _Storage:
        return _Storage(self._slots, self._keys, self._data, self._spans)

    def _grow(self) -> None:
        if self._size == len(self._keys):
            self._keys = _enlarged(self._keys, 2 * self._size)
            self._spans = _enlarged(self._spans, 2 * self._size)
            self._slots = np.full(len(self._keys) * _SLOTS_PER_VALUE, -1, np.int32)
            _fill_slots(self._slots, self._keys[: self._size])
        else:
            require(
                len(self._data) < MAX_TEXT_BYTES,
                "One column's distinct values exceed the limit of 4 GB of text. Name it in --ignore.",
            )
            self._data = _enlarged(self._data, min(2 * len(self._data), MAX_TEXT_BYTES))


def stable_hashes(values: Texts) -> np.ndarray:
    """The low 31 bits of each canonical text's CRC-32, as int32."""
    return ~ValueTable().find(values, np.empty(0, np.int32))


def _enlarged(array: np.ndarray, length: int) -> np.ndarray:
    larger = np.empty((length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


@kernel(_nrt=False, forceinline=True)
def _eight_bytes(data: np.ndarray, position: int) -> np.uint64:
    """The little-endian word at any position."""
    word = np.uint64(0)
    for offset in range(8):
        word |= np.uint64(data[np.uint64(position) + np.uint64(offset)]) << np.uint64(8 * offset)
    return word


@kernel(_nrt=False, forceinline=True)
def _key(data: np.ndarray, start: int, end: int) -> np.uint64:
    """Up to eight bytes are their own key, and longer texts are hashed.

    UTF-8 holds neither 0xFF nor 0xFE: the first pads short keys and the second marks hashed ones.
    """
    word = _eight_bytes(data, start)
    if end - start <= 8:
        half = np.uint64(4 * (end - start))  # one shift by 64 would be undefined
        return word | _ALL_BITS << half << half
    word += np.uint64(end - start)
    for at in range(start + 8, end, 8):
        word *= _ODD
        word = (word ^ word >> np.uint64(32)) + _eight_bytes(data, min(at, end - 8))
    word *= _ODD
    return (word ^ word >> np.uint64(32)) << np.uint64(8) | _HASHED


@kernel(_nrt=False, forceinline=True)
def _first_slot(key: np.uint64, mask: np.uint64) -> np.uint64:
    return (key ^ key >> np.uint64(29)) * _ODD >> np.uint64(32) & mask


@kernel(_nrt=False, forceinline=True)
def _slot_of(key: np.uint64, data: np.ndarray, start: int, end: int, table: _Storage) -> np.uint64:
    """The slot that holds this text, or the empty one where it belongs."""
    slots, keys, held_data, held_spans = table
    mask = np.uint64(len(slots) - 1)
    slot = _first_slot(key, mask)
    while slots[slot] >= 0:
        number = slots[slot]
        if keys[np.uint32(number)] == key:
            if end - start <= 8:
                break
            held, length = np.int64(held_spans[number, 0]), end - start
            same = held_spans[number, 1] - held == length
            for offset in range(0, length if same else 0, 8):
                at = min(offset, length - 8)
                same &= _eight_bytes(data, start + at) == _eight_bytes(held_data, held + at)
            if same:
                break
        slot = slot + np.uint64(1) & mask
    return slot


@kernel(_nrt=False)
def _try_first_slots(
    data: np.ndarray, spans: np.ndarray, table: _Storage, scratch: np.ndarray, found: np.ndarray
) -> int:
    """Number the short texts that lie in their first slot, and return how many texts are left.

    `scratch[0]` gets each text's key, and `scratch[1]` the positions of those that are left.
    No loop branches on what it fetches from the table, so the processor waits for many fetches at once.
    """
    slots, keys, wanted, left = table.slots, table.keys, scratch[0], scratch[1]
    mask, count = np.uint64(len(slots) - 1), np.uint64(0)
    for i in range(len(spans)):
        start, end = value_span(data, np.int64(spans[i, 0]), np.int64(spans[i, 1]))
        wanted[i] = _key(data, start, end)
    for i in range(len(spans)):
        found[i] = slots[_first_slot(wanted[i], mask)]
    for i in range(len(spans)):
        differs = keys[np.uint32(found[i] & len(keys) - 1)] != wanted[i]
        left[count] = i
        count += np.uint64(differs | (found[i] < 0) | (wanted[i] & np.uint64(0xFF) == _HASHED))
    return numba.int64(count)


@kernel(_nrt=False)
def _add(
    data: np.ndarray,
    spans: np.ndarray,
    first: int,
    table: _Storage,
    size: int,
    numbers: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, int]:
    """Number texts from `first` until the table is full. Returns how far it got, and the table's size."""
    slots, keys, held_data, held_spans = table
    wanted, left = scratch[0], scratch[1]
    for begin in range(first, len(spans), _BLOCK):
        block, found = spans[begin : begin + _BLOCK], numbers[begin : begin + _BLOCK]
        for i in left[: _try_first_slots(data, block, table, scratch, found)]:
            start, end = value_span(data, np.int64(block[i, 0]), np.int64(block[i, 1]))
            slot = _slot_of(wanted[i], data, start, end, table)
            if slots[slot] < 0:
                used = np.int64(held_spans[size - 1, 1]) if size else 0
                if size == len(keys) or used + end - start + PADDING > len(held_data):
                    return begin + numba.int64(i), size
                for offset in range(end - start):
                    held_data[np.uint64(used + offset)] = byte_at(data, start + offset)
                slots[slot], keys[size] = size, wanted[i]
                held_spans[size, 0], held_spans[size, 1] = used, used + end - start
                size += 1
            found[i] = slots[slot]
    return len(spans), size


@kernel(_nrt=False)
def _find(data: np.ndarray, spans: np.ndarray, table: _Storage, ids: np.ndarray, found: np.ndarray) -> None:
    for i in range(len(spans)):
        start, end = value_span(data, np.int64(spans[i, 0]), np.int64(spans[i, 1]))
        number = table.slots[_slot_of(_key(data, start, end), data, start, end, table)]
        if number >= 0:
            found[i] = ids[number]
        else:
            crc = 0xFFFFFFFF
            for at in range(start, end):
                crc = _CRC_TABLE[(crc ^ data[at]) & 0xFF] ^ crc >> 8
            found[i] = ~(~crc & 0x7FFFFFFF)


@kernel(_nrt=False)
def _fill_slots(slots: np.ndarray, keys: np.ndarray) -> None:
    mask = np.uint64(len(slots) - 1)
    for number in range(len(keys)):
        slot = _first_slot(keys[number], mask)
        while slots[slot] >= 0:
            slot = slot + np.uint64(1) & mask
        slots[slot] = number
