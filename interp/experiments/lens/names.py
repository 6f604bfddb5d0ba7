"""What the tables of `lens` call the strings that it follows, and its last position."""

ANSWER, INPUT = "answer", "input"
LAST = "last token"
_STEP = "step "


def step_name(number: int) -> str:
    return f"{_STEP}{number}"


def is_step(name: str) -> bool:
    return name.startswith(_STEP)
