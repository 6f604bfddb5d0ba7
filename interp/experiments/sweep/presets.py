"""The grids of the in-context composition paper, under the names of its figures and tables."""

from typing import Any

_TASKS = (
    "opposition+swap",
    "opposition+past-tense",
    "past-tense+swap",
    "past-tense+plus-one",
    "past-tense+capitalization",
    "plus-one+capitalization",
    "capitalization+swap",
    "swap+capitalization",
    "capitalization+two-sum",
)
_K = (2, 5, 8, 10, 12, 15, 20, 25, 30)
_KC = (0, 1, 2, 5, 10)
_ORDERS = ("shuffled", "composite-first", "composite-middle", "composite-last")

_PROTOCOL = {
    "task": _TASKS,
    "k": _K,
    "kc": 5,
    "style": "vanilla",
    "seed": (0, 1, 2, 3),
    "queries": 100,
    "queries_per_context": 1,
}
_CHANGES: dict[str, dict[str, Any]] = {
    "figure1": {"task": "opposition+swap"},
    "figure2": {"kc": _KC},
    "figure3": {"task": "opposition+swap", "k": 10, "k1": _K},
    "figure3-no-skill2": {"task": "opposition+swap", "k": 10, "k1": _K, "k2": 0},
    "figure4": {"task": _TASKS[:5], "kc": (2, 5), "ablate": ("none", "content", "operator")},
    "figure6": {"kc": (1, 2, 5, 10), "style": ("vanilla", "cot")},
    "figure7": {"kc": 2, "style": ("vanilla", "expcot")},
    "figure8": {"task": "opposition+swap", "example_order": _ORDERS},
    "figure12": {"kc": _KC, "query_kind": ("simple1", "simple2")},
    "figure13": {"task": ("opposition+swap", "past-tense+swap"), "k": 10, "kc": _KC},
    "figure20": {"kc": (1, 2, 5, 10), "style": "expcot"},
    "table3": {"k": 30, "kc": 2, "style": ("vanilla", "cot", "expcot")},
    "table5": {"style": ("vanilla", "tags")},
}
PRESETS = {name: _PROTOCOL | changes for name, changes in _CHANGES.items()}
