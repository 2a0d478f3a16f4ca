"""Benchmark mine on tasks with known mutual information. With no command, it measures all of docs/benchmarks.md."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from mine import tasks
from mine.errors import InputError
from scripts.bench import (
    ablation,
    accuracy,
    audit,
    calibration,
    conditional,
    correlation,
    few_rows,
    many_questions,
    network,
    real,
    realistic,
)
from scripts.bench.estimators import KSG, TEXTBOOK, TORCH_MIST, label
from scripts.bench.report import Report

# What docs/benchmarks.md reports.
EVERYTHING = (
    f"accuracy --suite {','.join(tasks.SUITES)}",
    "audit --first 3000",
    "ablation",
    "timing --suite beyond-normal --every 5",
    "many-questions",
    "network",
    "realistic preset=fast --seed 8",
    "calibration",
    "correlation --every 2",
)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def names(text: str) -> list[str]:
    return text.split(",")


def sizes(text: str) -> list[int]:
    return [positive(size) for size in names(text)]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m scripts.bench", description=__doc__)
    commands = parser.add_subparsers(dest="command")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument("overrides", nargs="*", help="for mine, such as preset=fast")
        sub.add_argument("--seed", type=int, default=0, help="of the data and of the estimators")
        sub.add_argument("--out", type=Path, default=Path("outputs/bench"), help="folder for the CSV, tables and plot")
        sub.add_argument("--resume", action="store_true", help="keep the rows that the same command already measured")
        return sub

    def add_tasks(sub: argparse.ArgumentParser) -> argparse.ArgumentParser:
        sub.add_argument("--suite", type=names, default="beyond-normal,hard", help=f"of {','.join(tasks.SUITES)}")
        sub.add_argument("--only", type=names, default=[], help="only tasks whose name holds one of these texts")
        sub.add_argument("--every", type=positive, default=1, metavar="K", help="only every K-th task of a suite")
        sub.add_argument("--rows", type=positive, default=10_000)
        return sub

    def add_rivals(sub: argparse.ArgumentParser, default: list[str]) -> None:
        what = f"what runs beside it: {TORCH_MIST}, {KSG}, or mine with other overrides in one pair of quotes"
        sub.add_argument("--beside", nargs="*", default=default, help=f"{what} (default: %(default)s)")

    sub = command("audit", "how often the range is wrong, on random questions whose answer is known")
    sub.add_argument("--kind", nargs="*", choices=audit.KINDS, default=list(audit.KINDS))
    sub.add_argument("--first", type=int, default=0, help="the number of the first question")
    sub.add_argument("--count", type=positive, default=100, help="of each kind")

    add_rivals(add_tasks(command("accuracy", "error and CPU seconds, task by task, on one thread")), [])
    add_rivals(add_tasks(command("timing", "the same, side by side")), [TORCH_MIST, "preset=fast", TEXTBOOK])

    sub = command("ablation", "the error with each stage of the method turned off, on tasks that it serves")
    sub.add_argument("--only", type=names, default=[], help="only stages whose override holds one of these texts")
    sub.add_argument("--seeds", type=positive, default=1, help="how many, from --seed on")

    sub = command("real", "real data and real networks' activations, against simple baselines")
    sub.add_argument("--only", type=names, default=[], help="only pairs whose name holds one of these texts")
    add_rivals(sub, ["preset=fast"])

    sub = command("realistic", "the best estimate and its range on embeddings, spike counts, images and tokens")
    sub.add_argument("--only", type=names, default=[], help="only tasks whose name holds one of these texts")
    sub.add_argument("--seeds", type=positive, default=1, help="how many, from --seed on")

    sub = command("calibration", "false alarms, the interval's low end, and power")
    sub.add_argument("--rows", type=sizes, default="200,2000")
    sub.add_argument("--runs", type=positive, default=120, help="independent runs, and as many dependent, a size")

    sub = command("many-questions", "a screen beside scikit-learn's, a matrix beside ennemi's, and false discoveries")
    sub.add_argument("--runs", type=int, default=10, help="of 20,000 independent columns")

    sub = command("few-rows", "the permutation test's power, beside Spearman's and distance correlation's")
    sub.add_argument("--rows", type=sizes, default="20,50,200")
    sub.add_argument("--runs", type=positive, default=200, help="of each kind and size")

    sub = command("conditional", "false alarms and power with `given`")
    sub.add_argument("--rows", type=sizes, default="500,2000")
    sub.add_argument("--runs", type=positive, default=100, help="with no link, of each kind and size")
    sub.add_argument("--linked-runs", type=positive, default=20, help="with a link of 0.1 nats")
    sub.add_argument("--peer-runs", type=positive, default=0, help="of those of each sort, for tigramite's CMIknn")
    sub.add_argument("--train", action="store_true", help="whole estimates, and not the test of residuals alone")

    sub = command("network", "F1, false links and time on random networks, beside tigramite's PCMCI")
    sub.add_argument("--rows", type=positive, default=2000)
    sub.add_argument("--runs", type=positive, default=4)
    sub.add_argument("--peers", nargs="*", choices=["ParCorr", "CMIknn"], default=["ParCorr", "CMIknn"])
    sub.add_argument("--limit", type=positive, default=120, help="CPU seconds, after which a peer is cut off")

    sub = command("correlation", "the MINE paper's sweep of correlation, for Gaussians in 2 and 20 dimensions")
    sub.add_argument("--rows", type=positive, default=10_000)
    sub.add_argument("--every", type=positive, default=1, metavar="K", help="only every K-th correlation")
    add_rivals(sub, [TEXTBOOK, KSG])
    return parser


def run(args: argparse.Namespace) -> None:
    estimator = label(args.overrides)
    estimators = list(dict.fromkeys([estimator, *getattr(args, "beside", [])]))
    subject = [*getattr(args, "kind", []), *getattr(args, "suite", []), *getattr(args, "only", []), estimator]
    report = Report(args.out, "-".join([args.command, *subject]), args.resume)
    if args.command == "audit":
        audit.run(report, args.kind, range(args.first, args.first + args.count), args.overrides)
    elif args.command == "calibration":
        calibration.run(report, estimator, args.rows, args.runs, args.seed)
    elif args.command == "many-questions":
        many_questions.run(args.runs, args.seed)
    elif args.command == "few-rows":
        few_rows.run(args.rows, args.runs, args.seed)
    elif args.command == "conditional":
        conditional.run(args.overrides, args.rows, args.runs, args.linked_runs, args.peer_runs, args.train, args.seed)
    elif args.command == "network":
        network.run(args.overrides, args.rows, range(args.seed, args.seed + args.runs), args.peers, args.limit)
    elif args.command == "correlation":
        correlation.run(report, estimators, args.rows, args.every, args.seed)
    elif args.command == "real":
        real.run(report, estimators, args.only, args.seed)
    elif args.command == "realistic":
        seeds = range(args.seed, args.seed + args.seeds)
        realistic.run(report, estimator, accuracy.choose(["realistic"], args.only, 1), seeds)
    elif args.command == "ablation":
        ablation.run(report, estimator, args.only, range(args.seed, args.seed + args.seeds))
    else:
        accuracy.run(report, estimators, accuracy.choose(args.suite, args.only, args.every), args.rows, args.seed)


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(argv)
    try:
        for benchmark in [args] if args.command else (parser.parse_args(line.split()) for line in EVERYTHING):
            run(benchmark)
    except InputError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
