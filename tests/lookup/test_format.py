"""A reader that knows only docs/lookup.md finds the same codes."""

import io
import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from coded_plans import random_vocabulary
from safetensors.numpy import load
from xxhash import xxh32_intdigest

from effselect.compression.packing import packed_lookup
from effselect.compression.plan import Plan
from effselect.lookup.codebooks import RowCodebook
from effselect.lookup.keys import value_keys

PAGE = (Path(__file__).parents[2] / "docs" / "lookup.md").read_text(encoding="utf-8")


def varint(file):
    (byte,) = file.read(1)
    return byte if byte < 128 else byte - 128 + 128 * varint(file)


def axis_codebook(stored):
    bits = io.StringIO("".join(f"{byte:08b}" for byte in stored))

    def array(*shape):
        order, numbers = int(bits.read(3), 2) if all(shape) else 0, []
        for _ in range(np.prod(shape)):
            zeros = 0
            while bits.read(1) == "0":
                zeros += 1
            number = int("1" + bits.read(zeros + order), 2) - 2**order
            numbers.append((number + 1) // 2 * (1 if number % 2 else -1))
        return np.reshape(numbers, shape)

    tiers, directions, columns, unit = array(4)
    origin, axes, signs = array(columns), array(directions - 1, columns), array(directions - 1, tiers)
    prefix_bits, widths = array(tiers).cumsum(), array(*signs.shape).cumsum(1)
    steps, centres = np.zeros(signs.shape), signs.astype(float)
    steps[widths > 0] = 2 ** ((array((widths > 0).sum()).cumsum() - 3 * widths[widths > 0]) / 4)
    centres[signs != 0] *= 2 ** (array((signs != 0).sum()).cumsum() / 4)

    def vectors(tiers, numbers):
        lengths = centres.T[tiers] + steps.T[tiers] * (numbers - (2 ** widths.T[tiers] - 1) / 2)
        return (origin + 1 / 73 + lengths @ axes) * 2 ** (unit / 4)

    return SimpleNamespace(prefix_bits=prefix_bits, widths=widths.T, vectors=vectors)


def parsed(stored):
    """The bit array with what follows it, the shards, and the codebooks."""
    assert xxh32_intdigest(stored[:-4]) == int.from_bytes(stored[-4:], "big")
    file = io.BytesIO(stored)
    size, count = (first, 1) if (first := varint(file)) else (varint(file), varint(file))
    seeds, sizes = file.read(count), np.frombuffer(file.read(2 * count - 2), "<u2").tolist()
    sizes.append(size - sum(sizes))
    shards = [(8 * sum(sizes[:shard]), 8 * sizes[shard], seeds[shard]) for shard in range(count)]
    bits = stored[file.tell() :]
    file.read(size)
    vocabularies, has_rows = divmod(varint(file), 2)
    if not has_rows:
        return bits, shards, [axis_codebook(file.read(varint(file))) for _ in range(vocabularies)]
    heads = []
    for _ in range(vocabularies):
        rows, tiers = varint(file), varint(file)
        heads.append((rows, np.frombuffer(file.read(tiers), "u1"), np.frombuffer(file.read(tiers), "u1")[:, None]))
    row = np.dtype(f"({varint(file)},)<f{varint(file)}")
    books = [RowCodebook(*tiers, np.frombuffer(file.read(rows * row.itemsize), row)) for rows, *tiers in heads]
    return bits, shards, books


@pytest.mark.parametrize("form", ["codes", "rows"])
def test_the_documented_reader_agrees_on_known_and_unknown_keys(form):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], documented := {})
    random, keys = np.random.default_rng(0), value_keys(map(str, range(2000)))
    plan = Plan([random_vocabulary(random, np.arange(800) + start, form, axes=14) for start in (0, 800)])
    lookup = packed_lookup(plan, keys)
    bits, shards, books = parsed(load(lookup.to_bytes())["1"].tobytes())
    assert len(shards) > 1
    for vocabulary, book in enumerate(books):
        words = [partial(documented["word"], bits, shards, vocabulary, key) for key in keys[::4].tolist()]
        codes = [documented["code"](word, book.prefix_bits.tolist(), book.widths.tolist()) for word in words]
        expected = book.vectors(*map(np.array, zip(*codes, strict=True)))
        np.testing.assert_allclose(lookup.vectors(vocabulary, keys[::4]), expected, atol=1e-4)


@pytest.mark.parametrize("text", ["", "café"])
def test_keys_are_as_documented(text):
    assert re.search(f'0x{value_keys([text])[0]:016X}.*the key of "{text}"', PAGE)
