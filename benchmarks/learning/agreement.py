"""How far the judge's word agrees with the known answers."""

import random
from collections import Counter
from collections.abc import Sequence

Pair = tuple[bool, bool]  # whether the judge passed a run, and whether its answer is right

_RESAMPLES = 2000


def kappa(pairs: Sequence[Pair]) -> float | None:
    """Cohen's. There is none if both sides say one and the same thing of every run."""
    count = len(pairs)
    passed, right = (sum(side) for side in zip(*pairs, strict=True))
    by_chance = passed * right + (count - passed) * (count - right)
    agreed = count * sum(judged == known for judged, known in pairs)
    return (agreed - by_chance) / (count**2 - by_chance) if by_chance < count**2 else None


def in_words(pairs: Sequence[Pair]) -> list[str]:
    seen = Counter(pairs)
    lines = [
        f"The judge {verb} {seen[passed, True]} right and {seen[passed, False]} wrong runs"
        for verb, passed in (("passed", True), ("turned down", False))
    ]
    if not pairs or (value := kappa(pairs)) is None:
        return [*lines, "There is no kappa"]
    draw = random.Random(0).choices
    drawn = (kappa(draw(pairs, k=len(pairs))) for _ in range(_RESAMPLES))
    spread = sorted(one for one in drawn if one is not None)
    tail = len(spread) // 40
    return [*lines, f"Kappa {value:.2f} (95% bootstrap {spread[tail]:.2f} to {spread[~tail]:.2f})"]
