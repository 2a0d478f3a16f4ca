"""Questions that are answered together, in blocks. Blocks spread over devices, and each is saved as it ends."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
from pydantic import ValidationError
from tqdm import tqdm

from mine import pairwise
from mine.cluster.ranks import Ranks
from mine.cluster.signals import stop
from mine.config.settings import Settings
from mine.data.describe import fingerprint
from mine.data.variables import Pairs
from mine.errors import InputError
from mine.files import write_atomically
from mine.questions.plans import Answered, Block, Question
from mine.result import Result
from mine.storage.blocks import FOLDER, FORMAT, StoredBlock

BLOCK_QUESTIONS = 256


def pairwise_blocks(questions: Sequence[Question], settings: Settings, begun: set[str]) -> list[Block]:
    """They answer the questions of one column against one, but for those that a network has `begun`."""
    if not pairwise.is_wanted(settings):
        return []
    parts = (questions[at : at + BLOCK_QUESTIONS] for at in range(0, len(questions), BLOCK_QUESTIONS))
    return [Block(len(part), partial(_pairwise, [q for q in part if q.name not in begun], settings)) for part in parts]


def _pairwise(questions: Sequence[Question], settings: Settings) -> Answered:
    data = {}

    def read() -> Iterator[tuple[str, Pairs]]:
        for question in questions:
            with suppress(InputError):  # it is asked again alone, and its error is reported there
                if pairwise.can_answer(pairs := question.pairs()):
                    data[question.name] = fingerprint(pairs)
                    yield question.name, pairs

    return Answered(pairwise.answer(read(), settings), data)


def stored_blocks(folder: Path) -> dict[int, Answered]:
    return {int(path.stem): _read(path) for path in (folder / FOLDER).glob("[0-9]*.json")}


def answer_blocks(
    blocks: Sequence[Block],
    stored: Mapping[int, Answered],
    queue: str,
    ranks: Ranks,
    folder: Path | None,
    progress: bool,
) -> dict[str, Result]:
    """The answers of all blocks, on every rank."""
    left, sizes = [index for index in range(len(blocks)) if index not in stored], [block.questions for block in blocks]

    def share() -> dict[str, Result]:
        results: dict[str, Result] = {}
        shows = progress and ranks.is_first and len(left) > 1
        with tqdm(desc="Answering", total=sum(sizes), unit=" questions", disable=not shows) as bar:
            for index in map(left.__getitem__, ranks.first_come(queue, len(left))):
                bar.update(sum(sizes[:index]) - bar.n)  # earlier blocks are stored, or other ranks have them
                with stop.at_once():
                    found = blocks[index].answer()
                if folder and found.results:
                    _write(folder / FOLDER / f"{index}.json", found)
                results |= found.results
            bar.update(sum(sizes) - bar.n)
        return results

    parts = [*(found.results for found in stored.values()), *ranks.gather(share)]
    return {name: result for part in parts for name, result in part.items()}


def _write(path: Path, found: Answered) -> None:
    results = found.results
    block = StoredBlock(
        format_version=FORMAT.version,
        data=found.data,
        results={name: result.to_dict() for name, result in results.items()},
        pointwise={
            name: dict(zip(one.pointwise.index, one.pointwise, strict=True))
            for name, one in results.items()
            if one.pointwise is not None
        },
    )
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, json.dumps(block.model_dump(), allow_nan=False).encode())


def _read(path: Path) -> Answered:
    try:
        block = StoredBlock.model_validate(json.loads(path.read_bytes()))
    except (ValidationError, ValueError):
        raise InputError(f"{path} is damaged. Delete it, and its questions are asked again.") from None
    FORMAT.check(block.format_version, path)
    by_row = {name: pd.Series(nats, name="pointwise_mi").rename_axis("row") for name, nats in block.pointwise.items()}
    results = {name: Result.from_dict(record, by_row.get(name)) for name, record in block.results.items()}
    return Answered(results, block.data)
