"""The artwork of svg-world, on a canvas of 224. A figure's origin is at its feet."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from compjax.datasets.svg import disc, hsv, line, oval, placed, rect, shape

CANVAS = 224


class Style(NamedTuple):
    surround: str
    ripple: str
    rim: str
    green: str
    shirts: tuple[str, ...]
    house: Callable[[int], str]
    plant: str
    animals: tuple[str, str]


def person(shirt: str, facing: float, skin: float) -> str:
    """Facing, in four equal bins from front through right and back to left, moves hair and eyes."""
    turn, hair, color = min(int(4 * facing), 3), "#3a2618", hsv(0.05 + 0.06 * skin, 0.4, 0.85)
    eyes = ([-0.8, 0.8], [1.2], [], [-1.2])[turn]
    return "".join(
        [
            line("M-1 0V-4M1 0V-4", "#2b3048", 1.5),
            rect(-2.7, -9.2, 5.4, 5.6, shirt, 1.4),
            disc(0, -11.4, 2.3, hair),
            "" if turn == 2 else oval((0, 0.7, 0, -0.7)[turn], -10.8, 1.8, 1.7, color),
            *(disc(x, -11, 0.35, "#111") for x in eyes),
        ]
    )


def _cottage(number: int) -> str:
    wall = ("#f6c9d0", "#fbeeb8", "#c5def5")[number]
    return (
        shape("M14 0L21 -7V-24L14 -17Z", "#b9aeb0")
        + rect(-16, -17, 30, 17, wall)
        + shape("M-19 -17L-10 -31H21L16 -17Z", "#c2593f")
        + rect(-4, -11, 7, 11, "#6b4a35")
        + rect(-13, -13, 6, 6, "#fff")
        + rect(6, -13, 6, 6, "#fff")
    )


def _store(number: int) -> str:
    wall = ("#8a5a33", "#a06c3c", "#74492b")[number]
    return (
        shape("M15 0L21 -6V-24L15 -19Z", "#4f3320")
        + shape("M-16 0V-24H-10V-30H9V-24H15V0Z", wall)
        + line("M-15 -5H14M-15 -10H14M-15 -15H14", "#5b3b22", 0.5)
        + rect(-9, -26, 17, 6, "#ead9ad")
        + line(("M-6 -23H5", "M-6 -23H-2M1 -23H5", "M-6 -23H-5M-2 -23H5")[number], "#4f3320", 1.5)
        + rect(-4, -12, 7, 12, "#2e1d12")
        + rect(-13, -14, 6, 6, "#d9c98f")
        + rect(6, -14, 6, 6, "#d9c98f")
    )


def _horse(coat: str, mane: str) -> str:
    return (
        line("M-6 0V-7M-3.5 0V-7M3 0V-7M5.5 0V-7", coat, 1.4)
        + oval(0, -8, 7.5, 3.2, coat)
        + line("M5 -9L8 -14L11 -12", coat, 2.8)
        + line("M4 -11L7 -15.5M-7.5 -9Q-10 -8 -9.5 -4", mane, 1.3)
    )


_PALM = line("M0 0Q3 -11 1 -22", "#8b6238", 2) + line(
    "M1 -22Q-6 -27 -10 -19M1 -22Q8 -27 12 -19M1 -22Q-3 -30 -7 -28M1 -22Q5 -30 9 -28", "#1f7a3a", 2.4
)
_CACTUS = line("M0 -1V-21M0 -8H-5V-15M0 -11H5V-18", "#3f6b3a", 3.4)
_DOLPHIN = (
    oval(0, 0, 11, 1.6, "#d5eefa")
    + shape("M-8 0Q-1 -9 8 -3L11 -2L8 0Z M-2 -4L-2 -9L3 -5Z M-7 0L-11 -5L-11 0Z", "#39485e")
    + disc(6, -2.4, 0.5, "#fff")
)
_TURTLE = (
    oval(0, 0, 8, 1.5, "#d5eefa")
    + disc(6.5, -2, 1.9, "#b5d66b")
    + shape("M-6 0Q-5 -6 0 -6Q5 -6 5.5 0Z", "#2f5d27")
    + line("M-2 -5V-1M2 -5V-1", "#8fb85a", 0.6)
)
STYLES = {
    "island": Style(
        "#3d9bd6",
        "#8fcdf0",
        "#f1e2b0",
        "#79c267",
        ("#ee2222", "#1f47ee", "#056b2d", "#ffe014"),
        _cottage,
        _PALM,
        (_DOLPHIN, _TURTLE),
    ),
    "desert": Style(
        "#d9b77c",
        "#bd975a",
        "#7d5a3c",
        "#9fb06a",
        ("#a83a32", "#3b5290", "#2f5c3c", "#e6c650"),
        _store,
        _CACTUS,
        (_horse("#63371a", "#22130a"), _horse("#fbf7ee", "#77706a")),
    ),
}


@cache
def backdrop(name: str) -> str:
    """The same layout in every style. All of it lies behind the lanes."""
    style = STYLES[name]
    # An additive recurrence scatters marks evenly, and needs no seed.
    marks = (np.arange(1, 61)[:, None] * [0.754878, 0.569840]) % 1
    ripples = "".join(f"M{x:.1f} {y:.1f}q2 -2 4 0t4 0" for x, y in marks * CANVAS)
    tufts = "".join(f"M{x:.1f} {y:.1f}l1 -2" for x, y in marks[:24] * [140, 66] + [42, 68])
    return "".join(
        [
            rect(0, 0, CANVAS, CANVAS, style.surround),
            line(ripples, style.ripple, 0.8),
            oval(112, 100, 107, 57, style.rim),
            oval(112, 100, 102, 52, style.green),
            line(tufts, "#5d8f48", 0.7),
            *(placed(x, y, style.plant) for x, y in ((78, 70), (148, 70), (22, 98), (202, 98))),
            *(
                placed(x, y, style.house(number))
                for number, (x, y) in enumerate(((52, 90), (111, 68), (170, 90)))
            ),
        ]
    )
