"""The episodes that probes are trained and tested on."""

from dataclasses import dataclass, field

from interp.dataset.episode import Episode
from interp.dataset.matched import matched_episodes, why_not_matched
from interp.dataset.pools import FOLDS
from interp.dataset.sampling import sample_episode
from interp.dataset.symbols import chosen_operators, twins
from interp.dataset.tasks import definition
from interp.settings.experiments import ProbeSettings


@dataclass
class Designs:
    episodes: dict[tuple[str, str], list[Episode]] = field(default_factory=dict)
    """By design and by role: `main`, or `transfer` for those that probes are only tested on."""
    left_out: str | None = None
    """Why the matched design is missing, where both were asked for."""


def probe_designs(settings: ProbeSettings) -> Designs:
    """With several contexts, each takes its queries from one fold, so one split holds out both."""
    roles = {"main": settings}
    if settings.transfer_task or settings.transfer_operators:
        same_task = settings.transfer_task in (None, settings.task)
        roles["transfer"] = settings.model_copy(
            update={
                "task": settings.transfer_task or settings.task,
                "operators": settings.transfer_operators
                or (settings.operators if same_task else None),
            }
        )
    designs = Designs()
    if settings.design != "matched":
        for role, chosen in roles.items():
            task, several = definition(chosen.task), chosen.contexts > 1
            designs.episodes["plain", role] = [
                sample_episode(task, chosen, context, context % FOLDS if several else None)
                for context in range(chosen.contexts)
            ]
    if settings.design == "both":
        reasons = (why_not_matched(definition(each.task), each) for each in roles.values())
        designs.left_out = next(filter(None, reasons), None)
    if settings.design != "plain" and not designs.left_out:
        designs.episodes["matched", "main"] = matched_episodes(definition(settings.task), settings)
        if target := roles.get("transfer"):
            # New symbols must be new on both sides of each pair.
            own = chosen_operators(definition(settings.task), settings.operators)
            avoid = (*own, *twins(own)) if settings.transfer_operators else ()
            designs.episodes["matched", "transfer"] = matched_episodes(
                definition(target.task), target, avoid
            )
    return designs
