"""Say which trial of a set did best, and claim no more than a few drawings can show."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from .trials import PLAIN_FORMS, Trial

MAX_CHANCE_OF_LUCK = 0.05
NEW_NAME = "my-model"


@dataclass(frozen=True, slots=True)
class Verdict:
    """`best` is None if the scores give no reason to prefer any trial."""

    text: str
    best: Trial | None = None


def judge(trials: Sequence[Trial]) -> Verdict:
    ran = [trial for trial in trials if trial.answered]
    if not ran:
        return Verdict("Nothing could answer these.")
    # A tie goes to the default, then to the trained wording, and then to the quicker trial.
    best = max(ran, key=lambda trial: (trial.accuracy.right, trial.is_default, not trial.is_reworded, -trial.seconds))
    if best.accuracy.interval[0] <= best.drawn.share_by_guessing:
        return Verdict("No winner: nothing did clearly better than guessing.")
    trained = next((trial for trial in ran if trial.strategy == best.strategy and not trial.is_reworded), None)
    if best.is_reworded and trained and not is_clearly_ahead(best, trained):
        # The wording changes all of a model's tasks, so a doubtful lead is no reason to leave the trained one.
        doubt = "The plain wording's lead may be luck, so keep the trained wording."
        rest = judge([trial for trial in ran if not trial.is_reworded]) if best.strategy else Verdict("")
        return Verdict(f"{doubt} {rest.text}".strip(), rest.best)
    text = _standing(best, ran) + (f" The default is already {best.title}." if best.is_default else "")
    if best.strategy == "grounded":
        text += "\nOCR does most of the work for grounded, so its score says little about the model."
    return Verdict(text, best)


def _standing(best: Trial, ran: Sequence[Trial]) -> str:
    others = [trial for trial in ran if trial is not best]
    tied = [trial for trial in others if trial.accuracy == best.accuracy]
    close = [trial for trial in others if trial.accuracy != best.accuracy and not is_clearly_ahead(best, trial)]
    if not others:
        return f"Nothing to compare: only {best.title} could answer these."
    if tied:
        opening = f"A tie: {_titles([best, *tied])} share the highest score."
    else:
        opening = f"Highest score: {best.title}." if close else f"Best: {best.title}."
    return f"{opening} The lead over {_titles(close)} may be luck." if close else opening


def is_clearly_ahead(trial: Trial, other: Trial) -> bool:
    """A paired permutation test. It swaps whole drawings, because one drawing's values are right or wrong together."""
    leads = [ours.right - theirs.right for ours, theirs in zip(trial.attempts, other.attempts, strict=True)]
    totals = list(map(sum, product(*((lead, -lead) for lead in leads))))
    return sum(total >= sum(leads) for total in totals) / len(totals) <= MAX_CHANCE_OF_LUCK


def command_for(model: str, winners: Sequence[Trial], *, is_in_roster: bool) -> str | None:
    """Return the command that makes the winners the model's defaults, or None if they are that already."""
    if all(trial.is_default for trial in winners):
        return None
    # Without OCR, documents follow the model's own strategy. So theirs is set too, or the pictures' would replace it.
    chosen = [
        trial for trial in winners if not trial.is_default or (trial.drawn.has_words and trial.strategy != "grounded")
    ]
    settings = {trial.drawn.strategy_key: trial.strategy for trial in chosen if trial.strategy}
    if any(trial.is_reworded for trial in winners):
        settings["input_forms"] = PLAIN_FORMS
    flags = [word for key, value in settings.items() for word in ("--set", key, value)]
    # A model that is added again under its own name keeps its other settings. A folder or a hub id needs a name.
    return shlex.join(["llm", "lfm", "add", model if is_in_roster else NEW_NAME, model, *flags])


def fp32_command(model: str, *, is_in_roster: bool) -> str:
    """Return the command that adds an unquantised copy of the model, beside the model itself."""
    name = f"{model if is_in_roster else NEW_NAME}-fp32"
    return shlex.join(["llm", "lfm", "add", name, model, "--precision", "fp32"])


def _titles(trials: Sequence[Trial]) -> str:
    *first, last = (trial.title for trial in trials)
    return f"{', '.join(first)} and {last}" if first else last
