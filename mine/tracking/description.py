"""A run's description: our part of it, which is replaced as the run goes on, beside the user's notes, which stay."""

import re
from collections.abc import Sequence
from itertools import accumulate

from mlflow import MlflowClient
from mlflow.entities import Run

from mine.tracking.labels import DESCRIPTION_TAG, as_description

LONGEST = 5000  # characters. MLflow cuts off the rest, or refuses it
_BEGIN, _END = "<!-- mine -->", "<!-- /mine -->"
_OURS = re.compile(f"{_BEGIN}.*{_END}|The runs of the sweep, plotted in sweep.png.*", re.DOTALL)  # or 0.1.0's table


def describe(client: MlflowClient, run: Run, lead: Sequence[str], summary: str, files: Sequence[str]) -> None:
    """The `lead` lines are plain text, and `summary` has been through `as_description`. It links to the `files`."""
    before = run.data.tags.get(DESCRIPTION_TAG, "")
    notes = _OURS.sub("", before).replace(summary[:LONGEST], "").strip("\n")
    page = f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}/artifacts"
    links = " and ".join(f"[{name}]({page}/{name})" for name in files)
    head, tail = [notes, _BEGIN, as_description("\n".join(lead))], [links and f"All of it is in {links}.", _END]
    room = LONGEST - len(_joined(*head, "", *tail)) - len("\n\n")
    text = _joined(*head, _fitted(summary, room), *tail) if lead or summary else notes
    if text != before and room > 0:
        client.set_tag(run.info.run_id, DESCRIPTION_TAG, text.encode(errors="replace").decode(), synchronous=True)


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _fitted(summary: str, room: int) -> str:
    """The table is the first paragraph. It gives up its last rows, so that the notes and warnings below it stay."""
    table, _, below = summary.partition("\n\n")
    below = _leading_lines(below, max(room // 2, room - len(table) - len("\n\n")))
    return _joined(_leading_lines(table, room - len(below) - len("\n\n") * bool(below)), below)


def _leading_lines(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    lines, more = text.split("\n"), "    … and {:,} more lines"
    ends = accumulate(len(line) + 1 for line in lines)
    count = sum(end + len(more.format(len(lines))) <= room for end in ends)
    return "\n".join([*lines[:count], more.format(len(lines) - count)])[: max(room, 0)]
