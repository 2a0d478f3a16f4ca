"""Sizes beyond which input is refused. docs/data.md states them."""

from mine.errors import InputError

MIN_ROWS = 20
MAX_COLUMNS = 100_000
MAX_CATEGORIES = 10_000
MAX_PIXELS = 100_000_000  # in one image file
MAX_STEPS = 1_000_000  # of one sequence
MAX_BYTES = 8 * 2**30  # of anything that must be unpacked into memory


def check_length(steps: int, what: str) -> None:
    if steps > MAX_STEPS:
        raise InputError(
            f"{what} has sequences of {steps:,} steps, more than the limit of {MAX_STEPS:,}. "
            "Average neighbouring steps, or cut each into windows and name its recording in data.groups."
        )


def check_size(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what} would take more than the limit of {MAX_BYTES / 2**30:g} GiB in memory. "
            "Save the numbers as .npy, which is read from disk as needed, or use fewer rows."
        )
