"""What is known of a model before its weights load."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from interp.dataset.episode import Episode
from interp.errors import InterpError
from interp.model.engine.architectures import Architecture
from interp.model.engine.bridge import Bridge, device_of
from interp.model.sources.origins import Origin
from interp.model.text.candidates import AnswerTokenizer
from interp.model.text.framing import Frame
from interp.model.text.tokens import Tokens, tokenise


@dataclass(frozen=True, eq=False)
class ModelInfo:
    origin: Origin
    config: Any
    tokenizer: Any
    frame: Frame

    @cached_property
    def architecture(self) -> Architecture:
        return Architecture.of(self.config)

    @cached_property
    def answer_tokenizer(self) -> AnswerTokenizer:
        configured = getattr(self.config.get_text_config(), "eos_token_id", None)
        if not isinstance(configured, list):
            configured = [configured]
        end_ids = {self.tokenizer.eos_token_id, *configured} - {None}
        return AnswerTokenizer(self.tokenizer, end_ids, self.frame)

    def tokenise(self, episode: Episode) -> Tokens:
        """The episode's tokens, if its prompts fit in the model."""
        tokens = tokenise(self.tokenizer, episode, self.frame)
        limit = self.architecture.max_tokens
        if limit is not None and tokens.longest > limit:
            raise InterpError(
                f"A prompt has {tokens.longest} tokens, but {self.origin.name} takes at most "
                f"{limit}. Use a shorter context (k, kc); prompts are never truncated."
            )
        return tokens

    def framing(self) -> dict[str, Any]:
        """What the model reads besides the prompts."""
        facts = {"added_first": self.tokenizer.decode(self.frame.start) or None}
        if self.frame.is_chat:
            facts["chat_template"] = f"{self.frame.head}{{prompt}}{self.frame.tail}"
        return facts

    def record(self, bridge: Bridge) -> dict[str, Any]:
        """What a run records of its model."""
        facts = {
            **self.origin.facts(),
            "dtype": str(bridge.cfg.dtype).removeprefix("torch."),
            "device": str(device_of(bridge)),
            "n_layers": self.architecture.n_layers,
            **self.framing(),
        }
        if bridge.compatibility_mode:
            facts["compatibility_mode"] = True
        return facts
