"""A batch from the config alone, as the command line asks for it."""

from mine.cluster.devices import job_ranks
from mine.cluster.signals import stop
from mine.config.questions import Screen, Select
from mine.config.settings import Settings
from mine.data.load import load_inputs
from mine.data.settings import FileData
from mine.questions.answers import Answers
from mine.questions.batch import ask
from mine.questions.planning import plan


def run_questions(settings: Settings, sweep: str | None = None) -> Answers | None:
    """Prints what it reads and how far it is. None on ranks above 0."""
    data, question = settings.data, settings.question
    takes_all = isinstance(question, Screen | Select)
    if takes_all and isinstance(data, FileData) and data.x is None and (data.y or data.y_path):
        data = data.model_copy(update={"x": ("*",)})  # every other array of a file, too
    with stop.at_once(job_ranks(settings).is_first):  # the other ranks leave stopping to rank 0
        questions = plan(load_inputs(data, settings.seed), settings)
    return ask(questions, settings, sweep, aloud=True)
