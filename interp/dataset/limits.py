"""How much of a user's own material is taken. docs/own-material.md states these."""

FILE_BYTES = 256 * 2**20
ROWS = 200_000
"""In a table, in an input's list of words, and queries in a run."""
PROMPT_CHARACTERS = 1_000_000
KINDS = 50
KIND_CHARACTERS = 100
SKILLS = 6
NESTING = 12
"""Skills applied one inside another."""
ITEM_WORDS = 20
ANSWERS = 50_000
"""Accepted for one item. They multiply with its words."""
DESCRIPTION_CHARACTERS = 10_000
COSINES = 10**9
"""Layers × queries² in one context of layer-sim, which takes 8 bytes for each."""
