"""Which parts of a study can use a user's own prompts."""

import re
from collections.abc import Sequence

from interp.dataset.episode import Episode
from interp.dataset.tasks.definition import COMPOSITE
from interp.errors import InterpError
from interp.experiments.study.parts import study_parts
from interp.experiments.study.settings import StudySettings
from interp.settings.command import Need


def usable_parts(
    settings: StudySettings, episodes: Sequence[Episode]
) -> tuple[tuple[str, ...], list[str]]:
    """The parts to run, and a note on each one that is left out. One that was named must run."""
    is_all = settings.parts == tuple(study_parts())
    were_named = "parts" in settings.model_fields_set and not is_all
    parts, notes = [], []
    for part in settings.parts:
        unmet = [need for need in study_parts()[part].needs if not _is_met(need, episodes)]
        if not unmet:
            parts.append(part)
        elif were_named:
            raise InterpError(f"The part {part} needs {unmet[0]}.")
        else:
            notes.append(f"The part {part} is left out: it needs {unmet[0]}.")
    if not parts:
        raise InterpError(" ".join(["No part can use these prompts.", *notes]))
    return tuple(parts), notes


def _is_met(need: Need, episodes: Sequence[Episode]) -> bool:
    match need:
        case Need.TASK:
            return False
        case Need.ANSWERS:
            return all(query.scorable for episode in episodes for query in episode.queries)
        case Need.KINDS:
            return all(len(set(episode.kinds)) > 1 for episode in episodes)
        case Need.CONTEXT:
            return all(episode.context for episode in episodes)
        case Need.SIMPLE_EXAMPLES:
            kinds = {span.kind for episode in episodes for span in episode.spans}
            has_simple = any(re.fullmatch(r"simple\d+", kind) for kind in kinds)
            return has_simple and any(COMPOSITE in episode.kinds for episode in episodes)
