"""How often the best estimate's range is wrong, on random questions that nothing was tuned on."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import mine
from scripts.bench import audit_questions
from scripts.bench.audit_questions import Question
from scripts.bench.estimators import stages_left_out
from scripts.bench.report import Report

KINDS: dict[str, Callable[[int], Question]] = {
    "plain": audit_questions.plain,
    "conditional": audit_questions.conditional,
    "transfer": audit_questions.transfer,
}
SLACK = 0.02  # nats by which a range may miss
LEAST_SCALE = 0.5  # nats. Errors and widths are shares of the truth, or of this if it is more


def run(report: Report, kinds: Sequence[str], numbers: range, words: Sequence[str]) -> None:
    torch.set_num_threads(1)
    with threadpool_limits(1), stages_left_out(words) as overrides:
        table = pd.DataFrame([_judged(kind, number, overrides) for kind in kinds for number in numbers])
    by_kind = table.groupby("Kind", sort=False)
    summary = by_kind[["Wrong", "Open", "Error", "CPU seconds"]].mean().assign(Width=by_kind["Width"].median())
    report.finish({"Summary": summary.reset_index(), "Questions": table})


def ask(question: Question, overrides: Sequence[str] = ()) -> mine.Result:
    if question.lag is None:
        return mine.estimate(question.x, question.y, overrides=overrides, device="cpu", **question.options)
    answers = mine.transfer_entropy(question.x, question.y, lags=[question.lag], overrides=overrides, device="cpu")
    return next(iter(answers.results.values()))


def _judged(kind: str, number: int, overrides: Sequence[str]) -> dict[str, object]:
    """An answer is wrong if it is refused, if its range misses, or if its truth is 0 and p < 0.01."""
    question = KINDS[kind](number)
    start, truth, scale = time.process_time(), question.truth, max(question.truth, LEAST_SCALE)
    try:
        result = ask(question, overrides)
        best, (low, high), p_value = (
            result.best_estimate or 0.0,
            result.best_interval or result.interval,
            result.p_value,
        )
    except mine.InputError:
        best, low, high, p_value = 0.0, np.nan, np.nan, np.nan
    is_wrong = not low - SLACK <= truth <= high + SLACK or (truth == 0 and p_value < 0.01)
    line = f"{number:5} {question.name:64} truth {truth:5.2f}  {best:5.2f} [{low:5.2f}, {high:5.2f}]  p {p_value:.0e}"
    print(line, "WRONG" * bool(is_wrong), flush=True)
    return {
        **{"Kind": kind, "Number": number, "Question": question.name, "Truth": truth, "Best": best},
        **{
            "Wrong": is_wrong,
            "Open": np.isinf(high),
            "Error": abs(best - truth) / scale,
            "Width": (high - low) / scale,
        },
        "CPU seconds": time.process_time() - start,
    }
