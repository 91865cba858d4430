"""Finds where a function of a few numbers is least, without its slopes (Nelder and Mead)."""

from collections.abc import Callable, Sequence

Point = Sequence[float]

_CLOSE_ENOUGH = 0.01
_STEPS_PER_NUMBER = 40


def minimise(cost: Callable[[Point], float], start: Point) -> Point:
    """The first steps are of size one, and the last of a hundredth."""
    others = ([x + (n == axis) for n, x in enumerate(start)] for axis in range(len(start)))
    corners = [(cost(point), point) for point in (list(start), *others)]

    def towards(origin: Point, target: Point, share: float) -> tuple[float, list[float]]:
        point = [a + share * (b - a) for a, b in zip(origin, target, strict=True)]
        return cost(point), point

    for _ in range(_STEPS_PER_NUMBER * len(start)):
        corners.sort()
        *kept, worst = corners
        axes = list(zip(*(point for _, point in corners), strict=True))
        if max(max(axis) - min(axis) for axis in axes) < _CLOSE_ENOUGH:
            break
        middle = [sum(axis[:-1]) / len(kept) for axis in axes]
        found = towards(middle, worst[1], -1)
        if found < kept[0]:
            found = min(found, towards(middle, worst[1], -2))
        elif found >= kept[-1] and (found := towards(middle, min(found, worst)[1], 0.5)) >= worst:
            corners = [kept[0], *(towards(kept[0][1], point, 0.5) for _, point in corners[1:])]
            continue
        corners = [*kept, found]
    return min(corners)[1]
