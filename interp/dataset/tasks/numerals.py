"""English numerals from 0 to 999, hyphenated so that each is one word: `one-hundred-seven`."""

_UNITS = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten",
    "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen",
    "nineteen",
]  # fmt: skip
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]


def _spell(number: int) -> str:
    if number < 20:
        return _UNITS[number]
    if number < 100:
        head, rest = _TENS[number // 10 - 2], number % 10
    else:
        head, rest = f"{_UNITS[number // 100]}-hundred", number % 100
    return f"{head}-{_spell(rest)}" if rest else head


NUMERALS = [_spell(number) for number in range(1000)]
VALUES = {numeral: number for number, numeral in enumerate(NUMERALS)}
