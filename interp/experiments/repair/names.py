"""What the tables of `repair` call its conditions, and the test on its own task."""

from enum import StrEnum

SAME_TASK = "same task"


class Trial(StrEnum):
    REPAIRED = "repaired"
    SHUFFLED = "the same numbers on shuffled heads"
    BEST = "the best heads alone"
    INFORMED = "blocking the other kinds"
    DELETED = "simple examples deleted"
