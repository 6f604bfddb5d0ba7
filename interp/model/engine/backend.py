"""A model's weights, loaded on first use, and the layouts that they may be run in."""

from collections.abc import Callable

from interp.errors import InterpError
from interp.model.engine.architectures import Architecture
from interp.model.engine.bridge import Bridge
from interp.model.engine.memory import Chunk
from interp.model.engine.passes import Passes
from interp.model.engine.users_hooks import has_hooks


class Backend:
    def __init__(self, architecture: Architecture, build: Callable[[], Bridge]) -> None:
        self._architecture, self._build = architecture, build
        self._bridge: Bridge | None = None
        self._chunk = Chunk()

    def load(self) -> Bridge:
        """The bridge. Only the first call reads the weights."""
        if self._bridge is None:
            self._bridge = self._build()
        return self._bridge

    def passes(self, depth: int | None = None) -> Passes:
        """Tree passes through the first `depth` layers, or through all."""
        depth = depth or self._architecture.n_layers
        return Passes(self.load().eval(), self._architecture, depth, self._chunk)

    @property
    def has_users_hooks(self) -> bool:
        return self._bridge is not None and has_hooks(self._bridge)

    def why_not_tree(self) -> str | None:
        """Why the tree layout might give wrong numbers, if it might."""
        # A hook that indexes positions, as in `x[:, -1]`, would be wrong on a packed row.
        if self.has_users_hooks:
            return "your own hooks expect one prompt per row"
        if self._bridge is not None and self._bridge.compatibility_mode:
            return "the bridge is in compatibility mode, which also shifts its activations"
        return self._architecture.why_not_tree

    def choose_layout(self, choice: str) -> tuple[str, str | None]:
        """The layout to run, and what to tell the user if it is a fallback."""
        if choice == "plain":
            return "plain", None
        reason = self.why_not_tree()
        if reason is None:
            return "tree", None
        if choice == "tree":
            raise InterpError(f"The tree layout may be wrong here: {reason}. Use auto or plain.")
        return "plain", f"Using the slower plain layout, not tree: {reason}."
