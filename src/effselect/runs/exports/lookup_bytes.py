"""The size of the lookup that serves a vocabulary exactly, without building it."""

from collections.abc import Sequence

from effselect.lookup.codebooks import MAX_PREFIX_BITS, row_number_bits

# Both were measured on built lookups: what the solved map takes beyond its codes, and the file's fixed parts.
_MAP_OVERHEAD = 1.023
_FIXED_BYTES = 75
_CODEBOOK_BYTES = 7


def exact_lookup_bytes(values: Sequence[int], columns: int, hashed: Sequence[int] = ()) -> int:
    """Within 3%: a bundle's `lookup.safetensors`, for so many kept values and hashed rows in each vocabulary."""
    code_bits = sum(count * (MAX_PREFIX_BITS + row_number_bits(count)) for count in map(int, values))
    rows = len(values) + int(sum(values)) + int(sum(hashed))
    return round(_MAP_OVERHEAD * code_bits / 8) + 4 * columns * rows + _CODEBOOK_BYTES * len(values) + _FIXED_BYTES
