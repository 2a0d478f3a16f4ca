"""One benchmark's files: a CSV that grows by a row with each estimate, then markdown tables and a plot."""

import os
import platform
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

from mine.tasks import Task
from mine.tracking.provenance import provenance
from scripts.bench.estimators import BEST, measure

KEY = ["group", "task", "rows", "seed", "estimator"]
COLUMNS = [*KEY, "truth", "estimate", "low", "high", "p_value", "warnings", "seconds", *BEST]


class Report:
    def __init__(self, folder: Path, name: str, resume: bool) -> None:
        name = re.sub(r"[^\w=.-]+", "_", name)[:200]
        self.csv, self.markdown, self.png = (folder / f"{name}.{suffix}" for suffix in ("csv", "md", "png"))
        self._appending = resume and self.csv.exists()
        earlier = pd.read_csv(self.csv).to_dict("records") if self._appending else []
        self._earlier = {tuple(row[column] for column in KEY): row for row in earlier}
        self._rows: list[Any] = []

    def add(self, group: str, task: Task, rows: int, seed: int, estimator: str) -> None:
        key = (group, task.name, rows, seed, estimator)
        row: Any = self._earlier.get(key)
        if row is None:
            row = dict(zip(KEY, key, strict=True), truth=task.mi, **measure(estimator, *task.sample(rows, seed), seed))
            self.csv.parent.mkdir(parents=True, exist_ok=True)
            line = pd.DataFrame([row], columns=COLUMNS)
            line.to_csv(self.csv, mode="a" if self._appending else "w", header=not self._appending, index=False)
            self._appending = True
            print(
                f"{task.name:49} {estimator:20} truth {task.mi:6.3f}  estimate {row['estimate']:7.3f}  "
                f"{row['seconds']:5.1f} s  {row.get('warnings', '')}",
                flush=True,
            )
        self._rows.append(row)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows, columns=COLUMNS)

    def finish(self, tables: Mapping[str, pd.DataFrame], figure: Figure | None = None) -> None:
        """Write the tables and the plot, and print the first table, which is the summary."""
        commit = provenance().get("mlflow.source.git.commit", "unknown")[:7]
        command = shlex.join(["python", "-m", "scripts.bench", *sys.argv[1:]])
        sections = [f"`{command}`, at commit {commit}, on one thread of {hardware()}. Values are nats."]
        sections += [f"## {title}\n\n{to_markdown(table)}" for title, table in tables.items()]
        self.markdown.parent.mkdir(parents=True, exist_ok=True)
        self.markdown.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
        if figure:
            figure.savefig(self.png, dpi=120)
        print(f"\n{sections[1]}\n\nWrote {self.markdown}, and the rest beside it.")


def to_markdown(table: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        return f"{value:.3f}" if isinstance(value, float) else str(value).replace("|", r"\|")

    lines: list[Any] = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def hardware() -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{name} ({os.cpu_count()} logical cores), with torch {torch.__version__}"


def literal(text: str) -> str:
    """`text` as matplotlib must be given it, to draw it without reading it as maths."""
    return text.replace("$", r"\$")
