"""Bounds on the input, far above real use, so that a wrong file is refused before it fills the memory."""

MAX_COLUMNS = 10_000
MAX_CELL_BYTES = 1 << 20
MAX_ROW_BYTES = 16 << 20
MAX_LIST_LENGTH = 100_000
MAX_TITLE_LINES = 100
MAX_TEXT_BYTES = (1 << 32) - 16
"""For one run of texts, such as a vocabulary's distinct values: positions in it are 32 bits wide."""

FORMATS = (
    "The formats are delimited text with a header, JSON Lines (.jsonl, .ndjson, .json), either also as .gz, .zst, .bz2 "
    "or .xz, Parquet (.parquet) and Arrow (.arrow, .feather, .ipc; .arrows for a stream)."
)
LONG_CELL = f"a cell is longer than the limit of {MAX_CELL_BYTES:,} bytes."
