"""Sets of small numbers, each kept as one integer with a bit for each member."""


def members(bits: int) -> list[int]:
    """The numbers in a bit set, from the highest."""
    found = []
    while bits:
        highest = bits.bit_length() - 1
        found.append(highest)
        bits ^= 1 << highest
    return found


def lowest(bits: int) -> int:
    """The least number in a bit set."""
    return (bits & -bits).bit_length() - 1
