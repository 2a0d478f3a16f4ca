"""How a failure is told: one message, and an exit code that a script can act on."""

import errno
import sys
import traceback

from mine.cluster.signals import EXIT_INTERRUPTED
from mine.errors import GradientHealthError, InputError, Interrupted

EXIT_UNEXPECTED = 1
EXIT_BAD_INPUT = 2
EXIT_UNHEALTHY = 3


def explain(error: BaseException) -> int:
    """Print what went wrong, with a traceback only if nobody foresaw it, and return the exit code."""
    if isinstance(error, BrokenPipeError):  # `--help | head`
        return EXIT_UNEXPECTED
    if isinstance(error, InputError):
        code, message = EXIT_BAD_INPUT, f"Error: {error}"
    elif isinstance(error, GradientHealthError):
        code, message = EXIT_UNHEALTHY, f"A gradient-health check stopped training: {error}"
    elif isinstance(error, Interrupted):
        code, message = EXIT_INTERRUPTED, str(error)
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        code, message = EXIT_INTERRUPTED, f"The disk is full ({error}). Free some space; saved work is kept."
    else:
        code, message = EXIT_UNEXPECTED, "".join(traceback.format_exception(error)).rstrip()
    complain(message)
    return code


def complain(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
