"""The command line."""

import errno
import re
import sys

from effselect.cli import outcome
from effselect.cli.commands import app
from effselect.errors import EffselectError, GateError
from effselect.system import tune_process

SYSTEM_FAILURE = 1


def main() -> None:
    tune_process()
    with outcome.printed_if_asked():
        _run()


def _run() -> None:
    try:
        app(prog_name="effselect")
    except EffselectError as error:
        outcome.add(error.figures if isinstance(error, GateError) else {})
        _fail(str(error), error.exit_status)
    except (MemoryError, RuntimeError) as error:
        # PyTorch raises RuntimeError for the processor's memory, and a subclass of it for the GPU's.
        if isinstance(error, RuntimeError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        _fail("Out of memory. Raise --min-count, or lower --dim or --batch-size.", SYSTEM_FAILURE)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
        remedy = "Free some disk space, then" if is_full else "Once that is mended,"
        _fail(f"{error}. Nothing was replaced. {remedy} repeat the command to go on.", SYSTEM_FAILURE)


def _fail(message: str, status: int) -> None:
    from effselect.cli.display import printable

    outcome.add({"error": message})
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(status)
