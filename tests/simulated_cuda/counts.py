"""How often the host launches a kernel, waits for the device, and sends it data."""

import os
import sys
from collections import Counter
from contextlib import contextmanager
from importlib.util import find_spec

_PRODUCT = find_spec("mine").submodule_search_locations[0] + os.sep


class Counts(Counter):
    """Events by (kind, operator, line of `mine/`). The kinds are "launch", "sync" and "upload".

    A launch is one operator, though a real one may take several kernels. An upload never counts as a sync too.
    """

    @property
    def launches(self):
        return self.by_line("launch").total()

    @property
    def syncs(self):
        return self.by_line("sync").total()

    @property
    def uploads(self):
        return self.by_line("upload").total()

    def by_operator(self, kind):
        return self._by(kind, 1)

    def by_line(self, kind):
        return self._by(kind, 2)

    def _by(self, kind, field):
        totals = Counter()
        for event, count in self.items():
            if event[0] == kind:
                totals[event[field]] += count
        return totals

    def __str__(self):
        return f"{self.launches:,} launches, {self.syncs:,} syncs, {self.uploads:,} uploads"


COUNTS = Counts()  # since the process began


def count(kind, operator):
    frame = sys._getframe(1)
    while frame and not frame.f_code.co_filename.startswith(_PRODUCT):
        frame = frame.f_back
    line = f"{frame.f_code.co_filename.removeprefix(_PRODUCT)}:{frame.f_lineno}" if frame else "elsewhere"
    COUNTS[kind, operator, line] += 1


@contextmanager
def counting():
    """Yields the counts of the block, which are filled in when it ends."""
    before, inside = COUNTS.copy(), Counts()
    try:
        yield inside
    finally:
        inside.update(COUNTS - before)
