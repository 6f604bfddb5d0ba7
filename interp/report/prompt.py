"""The prompt as a page shows it."""

from itertools import groupby

from markupsafe import Markup

from interp.dataset.episode import Episode
from interp.report.parts import Section
from interp.report.style import colour, faded

_CARD = Markup('<pre style="border-color: {}; background: {}"><b>{}</b>{}</pre>')


def card(kind: str, heading: str, text: str, tint: float = 0.1) -> Markup:
    """Text in the colour of its kind. It is escaped unless it is `Markup` already."""
    return _CARD.format(colour(kind), faded(colour(kind), tint), heading, text)


def cards(contents: list[Markup]) -> Markup:
    return Markup('<div class="cards">{}</div>').format(Markup().join(contents))


def prompt_section(episode: Episode, name: str = "prompt", title: str = "The prompt") -> Section:
    examples = []
    for (number, kind), group in groupby(episode.spans, lambda span: (span.example, span.kind)):
        spans = list(group)
        text = episode.context[spans[0].start : spans[-1].end].rstrip()
        examples.append(card(kind, f"{number + 1}. {kind}", text))
    first = {query.kind: query for query in reversed(episode.queries)}
    queries = [
        card(kind, f"{kind} query (answer: {first[kind].answer})", first[kind].text, tint=0)
        for kind in dict.fromkeys(episode.kinds)
    ]
    return Section(
        name,
        title,
        cards(examples) + cards(queries),
        "The first context's examples in order, coloured by kind, then one query of each kind. "
        "A prompt is all the examples, with blank lines between them, followed by one query.",
    )
