"""A model's weights, loaded on first use, and the routes that the guard allows on them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, cast

import numpy as np

from interp.errors import InterpError
from interp.model.engine.architectures import Architecture
from interp.model.engine.bridge import Bridge, evaluating
from interp.model.engine.caches import SharedContexts
from interp.model.engine.guard import Route, Verdict, examine
from interp.model.engine.memory import Chunk
from interp.model.engine.passes import Kernels, Passes
from interp.model.engine.reference import Loaded, short_prompts
from interp.model.engine.repairing import weights_sample
from interp.model.engine.users_hooks import has_hooks
from interp.model.text.tokens import Tokens


class Backend:
    """`build` reads the weights, and runs the prompts that it is given on the untouched model."""

    def __init__(
        self, name: str, architecture: Architecture, build: Callable[[Sequence[Tokens]], Loaded]
    ) -> None:
        self._name, self.architecture, self._build = name, architecture, build
        self._short_prompts = short_prompts(architecture)
        self._bridge: Bridge | None = None
        self._verdict: Verdict | None = None
        self._chunk = Chunk()
        self._shared: SharedContexts | None = None

    def load(self) -> Bridge:
        """The bridge, if the guard finds some way to run it right. The first call reads weights."""
        if self._bridge is None:
            self.examine([])
        verdict = self._verdict
        if verdict and not any(map(verdict.allows, Route)):
            raise InterpError(
                f"{self._name} is unsupported: no layout computes what the model itself does. "
                f"Measured {verdict}."
            )
        return cast(Bridge, self._bridge)

    def examine(self, prompts: Sequence[Tokens]) -> list[Verdict]:
        """Read the weights and run the guard. Returns its verdict on each of these prompts too."""
        trials = [self._short_prompts, *prompts]
        bridge, references = self._build(trials)
        verdicts = []
        if references is not None:
            self._verdict, *verdicts = [
                examine(bridge, self.architecture, tokens, reference)
                for tokens, reference in zip(trials, references, strict=True)
            ]
        self._bridge = bridge
        return verdicts

    @property
    def verdict(self) -> Verdict | None:
        """None before the weights load, and for a user's bridge while it can only run plain."""
        if self._verdict is None and self._bridge is not None and not self._users_reason():
            self._verdict = examine(self._bridge, self.architecture, self._short_prompts, None)
        return self._verdict

    def passes(self, depth: int | None = None) -> Passes:
        """Tree passes through the first `depth` layers, or through all."""
        bridge, verdict = evaluating(self.load()), self.verdict
        if verdict is None:
            raise InterpError(f"The tree layout cannot run: {self._users_reason()}.")
        refusal = None
        if not verdict.allows(Route.TREE):
            refusal = f"Attention cannot be read or edited here: {verdict.why_not(Route.TREE)}."
        kernels = Kernels(verdict.onednn, verdict.allows(Route.FUSED), refusal)
        return Passes(bridge, self.architecture.windows[:depth], self._chunk, kernels, self._shared)

    @contextmanager
    def sharing_contexts(self) -> Iterator[None]:
        """Inside, the weights must stay as they are: a context may be run only once."""
        self._shared = SharedContexts()
        try:
            yield
        finally:
            self._shared = None

    def check_can_block(self) -> None:
        self.load()
        if self.verdict and not self.verdict.can_block:
            raise InterpError(
                "Attention cannot be blocked in this model: hiding a whole context changes nothing."
            )

    @cached_property
    def weights_sample(self) -> np.ndarray:
        """What a repair knows its model by."""
        return weights_sample(self.load())

    def record(self) -> dict[str, Any]:
        """What a run records of how its model was run."""
        bridge = self.load()
        facts: dict[str, Any] = {
            "guard": str(self.verdict or f"not run, because {self._users_reason()}")
        }
        if bridge.compatibility_mode:
            facts["compatibility_mode"] = True
        return facts

    @property
    def has_users_hooks(self) -> bool:
        return self._bridge is not None and has_hooks(self._bridge)

    def why_not_tree(self, length: int = 0) -> str | None:
        """Why the tree layout might be wrong on sequences of this length, as far as is known."""
        reason = self._users_reason() or self.architecture.why_not_tree(length)
        if reason or self.verdict is None:
            return reason
        # Fused attention alone serves, unless plain can do all that tree cannot.
        if self.verdict.allows(Route.FUSED) and not self.verdict.allows(Route.PLAIN):
            return None
        return self.verdict.why_not(Route.TREE)

    def choose_layout(self, choice: str, length: int = 0) -> tuple[str, str | None]:
        """The layout to run, and what to tell the user if it is a fallback.

        This loads nothing, so until the weights have loaded it goes by the config alone.
        """
        reason = None if choice == "plain" else self.why_not_tree(length)
        if choice != "plain" and reason is None:
            return "tree", None
        if choice == "tree":
            raise InterpError(f"The tree layout may be wrong here: {reason}. Use auto or plain.")
        against_plain = self._verdict.why_not(Route.PLAIN) if self._verdict else None
        if against_plain:
            advice = f"Nor can tree run: {reason}." if reason else "Use the layout auto."
            raise InterpError(f"The plain layout is wrong here: {against_plain}. {advice}")
        return "plain", f"Using the slower plain layout, not tree: {reason}." if reason else None

    def _users_reason(self) -> str | None:
        # A hook that indexes positions, as in `x[:, -1]`, would be wrong on a packed row.
        if self.has_users_hooks:
            return "your own hooks expect one prompt per row"
        if self._bridge is not None and self._bridge.compatibility_mode:
            return "the bridge is in compatibility mode, which also shifts its activations"
        return None
