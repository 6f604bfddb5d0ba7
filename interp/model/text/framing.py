"""What goes around every prompt: a BOS token and a chat template."""

from dataclasses import dataclass
from typing import Any, ClassVar

from jinja2 import TemplateError

from interp.errors import InterpError
from interp.model.text.vocabulary import ordinary_text

# Characters of Unicode's private area, which no template holds.
_ASKED, _ANSWERED = "\ue000", "\ue001"
# The switches that templates have. One without them ignores them.
_NO_THINKING = {"enable_thinking": False, "thinking": False}


@dataclass(frozen=True)
class Frame:
    """A template is rendered once, so one that holds the date cannot change within a run."""

    OPTIONS: ClassVar = ("chat_template", "bos")

    bos: str = "auto"
    start: tuple[int, ...] = ()
    """Tokens to put first, unless the text already begins with them."""
    head: str = ""
    tail: str = ""
    """The text before the prompt, and the text between it and the answer."""
    trims: bool = False
    """Whether the template strips the white space around a message."""
    opening: str = ""
    closing: str = ""
    """What the template puts before an answer, and after it."""

    @classmethod
    def of(cls, tokenizer: Any, chat_template: bool = False, bos: str = "auto") -> "Frame":
        if bos == "always" and tokenizer.bos_token_id is None:
            raise InterpError("This tokenizer has no BOS token to add: leave bos at auto.")
        start = (tokenizer.bos_token_id,) if bos == "always" else ()
        if not chat_template:
            return cls(bos, _default_start(tokenizer) if bos == "auto" else start)
        head, tail, trims, opening, closing = _chat_parts(tokenizer)
        # A token that opens every turn is part of the template, even where it is also the BOS.
        if bos == "never" and tokenizer.bos_token and tokenizer.bos_token not in tail:
            head = head.removeprefix(tokenizer.bos_token)
        return cls(bos, start, head, tail, trims, opening, closing)

    @property
    def is_chat(self) -> bool:
        return bool(self.head or self.tail)

    @property
    def options(self) -> dict[str, Any]:
        return {"chat_template": self.is_chat, "bos": self.bos}

    def around(self, prompt: str) -> tuple[str, int]:
        """The text that the model reads, and how far that moves the prompt's characters."""
        kept = prompt.strip() if self.trims else prompt
        lost = len(prompt) - len(prompt.lstrip()) if self.trims else 0
        return self.head + kept + self.tail, len(self.head) - lost


def _default_start(tokenizer: Any) -> tuple[int, ...]:
    (encoding,) = tokenizer([ordinary_text(tokenizer)]).encodings
    return tuple(encoding.ids[: encoding.special_tokens_mask.index(0)])


def _chat_parts(tokenizer: Any) -> tuple[str, str, bool, str, str]:
    if not tokenizer.chat_template:
        raise InterpError("This model's tokenizer has no chat template: leave chat_template out.")

    def render(*texts: str) -> str:
        roles = zip(("user", "assistant"), texts, strict=False)
        turns = [{"role": role, "content": text} for role, text in roles]
        try:
            return tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=len(turns) == 1, **_NO_THINKING
            )
        except (TemplateError, ValueError) as error:
            raise InterpError(f"Cannot apply this model's chat template: {error}") from None

    asked, answered = render(_ASKED), render(_ASKED, _ANSWERED)
    head, _, tail = asked.partition(_ASKED)
    sample = f" {_ASKED}\n\n{_ASKED} "
    spaced = render(sample)
    if spaced not in (head + sample + tail, head + sample.strip() + tail):
        raise InterpError("This chat template rewrites its messages, so spans cannot be followed.")
    before, _, closing = answered.partition(_ANSWERED)
    given, opening = _split_opening(asked, before)
    trims = sample not in spaced
    return head, tail + given, trims, opening, closing


def _split_opening(asked: str, before_answer: str) -> tuple[str, str]:
    """What opens every answer: the part to give with the prompt, and the blanks that lead it."""
    if before_answer.startswith(asked):
        opening = before_answer.removeprefix(asked)  # Such as an empty thought, or a channel.
    elif asked.rstrip().endswith("<think>"):
        opening = "\n</think>\n\n"  # The template always opens a thought: leave it empty.
    else:
        opening = ""
    given = opening.rstrip(" \t")  # With its line breaks, which would end an output.
    return given, opening.removeprefix(given)
