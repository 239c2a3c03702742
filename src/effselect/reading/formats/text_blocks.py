"""A file, compressed or not and in any encoding, as blocks of text."""

import bz2
import codecs
import gzip
import lzma
import mmap
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import webencodings

from effselect.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LINE_BREAK = re.compile(r"\r\n|\r|\n")
DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".zst": zstd.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
DAMAGE_ERRORS = (EOFError, OSError, zlib.error, zstd.ZstdError, lzma.LZMAError)


class Block(NamedTuple):
    text: str
    final: bool
    progress: float


class UndecodableError(Exception):
    """Bytes that are not in the encoding. The caller knows how many lines came before the block."""

    def __init__(self, cause: UnicodeDecodeError) -> None:
        self._cause = cause

    def refusal(self, path: Path, line: int, unfinished: str = "") -> InputError:
        """`unfinished` is the text between the start of `line` and the block."""
        cause = self._cause
        before = unfinished + cause.object[: cause.start].decode(cause.encoding, "replace")
        return InputError(
            f"{path}, line {line + len(LINE_BREAK.findall(before))}: the byte "
            f"0x{cause.object[cause.start]:02x} does not fit the file's encoding. "
            "Name the right one, as in --encoding cp1252."
        )


def line_start(path: Path, position: int) -> int:
    """Where the first line after this byte starts, in a plain file whose line breaks are ASCII's."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = re.compile(LINE_BREAK.pattern.encode()).search(content, position)
        return found.end() if found else len(content)


def text_blocks(path: Path, encoding: str, block_bytes: int, span: tuple[int, int] | None = None) -> Iterator[Block]:
    """A byte-order mark overrules `encoding`. The last block is marked, and may be empty.

    `span` limits a plain file to some of its bytes.
    """
    decoder = webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")
    decompressed = DECOMPRESSORS.get(path.suffix.lower(), lambda file: file)
    (start, end), done = span or (0, path.stat().st_size), 0
    with path.open("rb") as stored, decompressed(stored) as file:
        stored.seek(start)
        while True:
            try:
                block = file.read(min(block_bytes, end - start - done) if span else block_bytes)
                final = len(block) < block_bytes
                text = decoder.decode(block, final)
            except UnicodeDecodeError as error:
                raise UndecodableError(error) from None
            except (UnicodeError, *DAMAGE_ERRORS) as error:
                raise InputError(
                    f"{path} is cut off or damaged after byte {done:,} of its text ({error}). Copy it again."
                ) from None
            done += len(block)
            yield Block(text, final, (stored.tell() - start) / max(1, end - start))
            if final:
                return
