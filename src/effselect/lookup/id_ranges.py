"""What a decoder must know of the ids of a user's table, besides their codes."""

from typing import NamedTuple, Self

from effselect.lookup.varints import ByteReader, varints


class IdRanges(NamedTuple):
    num_embeddings: int
    field_starts: tuple[int, ...]
    """The id at which each vocabulary begins. The first is 0."""
    padding: tuple[int, ...]

    def to_bytes(self) -> bytes:
        return varints([self.num_embeddings, *self.field_starts[1:], *self.padding])

    @classmethod
    def read(cls, reader: ByteReader, vocabularies: int) -> Self:
        """It reads to the end."""
        num_embeddings, *later_starts = reader.numbers(vocabularies)
        padding = []
        while len(reader.rest):
            padding.append(reader.number())
        return cls(num_embeddings, (0, *later_starts), tuple(padding))
