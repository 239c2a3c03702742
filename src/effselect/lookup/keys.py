"""The 64 bits by which a compressed table knows a value."""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_64_intdigest


def value_keys(texts: Iterable[str]) -> np.ndarray:
    """uint64: XXH3 of each canonical value's UTF-8 bytes. The missing value is the empty text."""
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts)), np.uint64)
