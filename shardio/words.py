"""Figures, as messages show them."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size_in_words(size: float) -> str:
    power = min((len(str(int(size))) - 1) // 3, 4)
    return f"{size / 1000**power:.1f} {' kMGT'[power].strip()}B"
