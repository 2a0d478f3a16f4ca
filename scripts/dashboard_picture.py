"""Make the README's picture of the dashboard again, with Chromium: python -m scripts.dashboard_picture"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Page, sync_playwright

CHECKOUT = Path(__file__).parents[1]
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TRIAL = ["data=file", "data.path=trial.csv", "data.y=effect"]
COMMANDS = [
    ["--multirun", "data.name=ring", "data.rows=200,1000,5000"],
    [*TRIAL, "question=screen"],
    [*TRIAL, "data.x=dose", "data.given=age"],
]


@contextmanager
def dashboard(folder: str | Path = ".", *options: str) -> Iterator[tuple["subprocess.Popen[str]", str]]:
    """A running `mine-dashboard`, and the address that it printed."""
    command = [sys.executable, "-m", "mine.tracking.dashboard", *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, next(line for line in process.stdout or () if line.startswith("http")).strip()
        finally:
            process.kill()


@contextmanager
def browser_page(width: int = 1440, height: int = 900) -> Iterator[Page]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        page.set_viewport_size({"width": width, "height": height})
        page.set_default_timeout(120_000)
        yield page


def trial(rows: int = 2000) -> pd.DataFrame:
    """Made-up data in which the effect follows the dose, the age and a little the site, but not the weight."""
    dose, age, weight, site, noise = np.random.default_rng(0).normal(size=(5, rows))
    effect = np.tanh(dose) + 0.45 * age + 0.4 * (site > 0) + 0.4 * noise
    sites = np.where(site > 0, "north", "south")
    return pd.DataFrame({"dose": dose, "age": age, "site": sites, "weight": weight, "effect": effect})


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="mine-") as folder:
        trial().to_csv(Path(folder, "trial.csv"), index=False)
        for arguments in COMMANDS:
            subprocess.run([sys.executable, CHECKOUT / "train.py", *arguments, *sys.argv[1:]], cwd=folder, check=True)
        with dashboard(folder) as (_, address), browser_page(height=660) as page:
            page.goto(address)
            page.get_by_text("sweep over").wait_for()
            page.locator(".ag-root").screenshot(path=CHECKOUT / "docs" / "figures" / "dashboard.png")


if __name__ == "__main__":
    main()
