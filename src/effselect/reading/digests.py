"""Checksums of files, a block at a time, so that threads and ranks can share the work."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xxhash

from effselect import ranks
from effselect.system import reading_threads

BLOCK_BYTES = 1 << 26
"""One task for a thread: a file of a few hundred MB keeps several busy. Digests depend on it."""
READ_BYTES = 1 << 18
"""So few bytes are still in the processor's cache when they are hashed."""


def file_digests(paths: Sequence[Path], *, shared: bool = False) -> list[str]:
    """With `shared`, every rank has these files and reads its part of them."""
    sizes = [path.stat().st_size for path in paths]
    blocks = [(number, start) for number, size in enumerate(sizes) for start in range(0, size, BLOCK_BYTES)]
    if shared:
        ranks.require_same({"the sizes of the input files": sizes})
    local = blocks[ranks.own() :: ranks.count()] if shared else blocks
    with ThreadPoolExecutor(reading_threads()) as pool:
        found = dict(zip(local, pool.map(lambda block: _block_digest(paths[block[0]], block[1]), local), strict=True))
    for others in ranks.gathered(found) if shared else ():
        found |= others
    digests = [xxhash.xxh3_128() for _ in paths]
    for block in blocks:
        digests[block[0]].update(found[block])
    return [digest.hexdigest() for digest in digests]


def _block_digest(path: Path, start: int) -> bytes:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        file.seek(start)
        while file.tell() < start + BLOCK_BYTES and (piece := file.read(READ_BYTES)):
            digest.update(piece)
    return digest.digest()
