"""The prompt as a page shows it."""

from collections.abc import Iterator
from itertools import groupby

from markupsafe import Markup

from interp.dataset.episode import Episode
from interp.dataset.labels import UNLABELLED
from interp.report.parts import Section
from interp.report.style import Palette, colour, faded, palette

_CARD = Markup('<pre style="border-color: {}; background: {}"><b>{}</b>{}</pre>')


def card(kind: str, heading: str, text: str, tint: float = 0.1, tone: Palette = colour) -> Markup:
    """Text in the colour of its kind. It is escaped unless it is `Markup` already."""
    return _CARD.format(tone(kind), faded(tone(kind), tint), heading, text)


def cards(contents: list[Markup]) -> Markup:
    return Markup('<div class="cards">{}</div>').format(Markup().join(contents))


def prompt_section(episode: Episode, name: str = "prompt", title: str = "The prompt") -> Section:
    tone = palette([episode])
    examples = [
        card(kind, example_heading(number, kind), text.strip("\n"), tone=tone)
        for number, kind, text in _stretches(episode)
        if text.strip()
    ]
    first, queries = {query.kind: query for query in reversed(episode.queries)}, []
    for kind in dict.fromkeys(episode.kinds):
        answer = f" (answer: {first[kind].answer})" if first[kind].answers else ""
        queries.append(card(kind, f"{kind} query{answer}", first[kind].text, 0, tone))
    reading = (
        "The first context in order, coloured by kind, then one query of each kind. A prompt is "
        "the whole context followed by one query."
        if episode.context
        else "One query of each kind. There is no context, so a query is the whole prompt."
    )
    return Section(name, title, cards(examples) + cards(queries), reading)


def example_heading(number: int, kind: str) -> str:
    return kind if number < 0 else f"{number + 1}. {kind}"


def _stretches(episode: Episode) -> Iterator[tuple[int, str, str]]:
    """Each example's number, kind and text, and with the number -1 what lies between examples."""
    end = 0
    for (number, kind), group in groupby(episode.spans, lambda span: (span.example, span.kind)):
        spans = list(group)
        yield -1, UNLABELLED, episode.context[end : spans[0].start]
        yield number, kind, episode.context[spans[0].start : (end := spans[-1].end)]
    yield -1, UNLABELLED, episode.context[end:]
