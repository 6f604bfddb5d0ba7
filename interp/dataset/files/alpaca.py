"""The one wording of an instruction as a prompt."""


def alpaca_prompt(instruction: str, input: str) -> str:
    """The response follows after one space."""
    given = f"Input: {input}\n" if input else ""
    return f"Instruction: {instruction}\n{given}Response:"
