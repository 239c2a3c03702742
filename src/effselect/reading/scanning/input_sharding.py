"""Which stretch of the input each rank reads."""

from collections.abc import Sequence

from effselect import ranks
from effselect.reading.cells.chunks import Source
from effselect.reading.formats.data_files import DataFile

# A smaller file is not worth cutting.
MIN_DIVIDED_BYTES = 1 << 16


def local_sources(sources: Sequence[Source], inputs: Sequence[object], *, divide: bool) -> list[Source]:
    """This rank's equal stretch of all the bytes, so that ranks in order hold the rows in order.

    A file that is not cut goes to the rank that its middle falls to.
    """
    if ranks.count() == 1:
        return list(sources)
    sizes = [item.path.stat().st_size if isinstance(item, DataFile) else 1 for item in inputs]
    first, last = (sum(sizes) * rank // ranks.count() for rank in (ranks.own(), ranks.own() + 1))
    share, offset = [], 0
    for source, size in zip(sources, sizes, strict=True):
        start, end = max(first - offset, 0), min(last - offset, size)
        offset += size
        is_cut = divide and size >= MIN_DIVIDED_BYTES and 0 < end - start < size
        if is_cut and (part := source.part(start / size, end / size)):
            share.append(part)
        elif start <= size // 2 < end:
            share.append(source)
    return share
