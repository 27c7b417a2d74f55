"""The objects of `roles`. Each is 100 tall and stands on its origin, so that stacked ones touch."""

from compjax.datasets.svg import disc, line, oval, placed, rect, shape

_DARK = "#25252b"

_CAT = (
    line("M22 -8Q50 -10 42 -46", "#e8892b", 8)
    + shape("M-27 0Q-32 -40 -14 -58H14Q32 -40 27 0Z", "#e8892b")
    + oval(0, -26, 12, 20, "#fbe6c8")
    + shape("M-26 -76L-24 -100L-7 -90H7L24 -100L26 -76Z", "#e8892b")
    + oval(0, -74, 27, 22, "#e8892b")
    + "".join(oval(x, -78, 5, 5.5, "#bfe36a") + oval(x, -78, 1.7, 5, _DARK) for x in (-11, 11))
    + shape("M-4 -70H4L0 -65Z", "#c9485b")
    + line("M-9 -66L-38 -70M-9 -64L-37 -59M9 -66L38 -70M9 -64L37 -59M-5 -61L0 -65L5 -61", _DARK, 1)
)
_PERSON = (
    line("M-7 -4V-38M7 -4V-38", "#2d3f73", 11)
    + line("M-7 -3H-14M7 -3H14", _DARK, 6)
    + line("M-16 -66L-27 -41M16 -66L27 -41", "#e9b48c", 7)
    + shape("M-15 -36V-56L-24 -58L-18 -72H18L24 -58L15 -56V-36Z", "#2f9e8f")
    + disc(0, -86, 14, "#4a2c17")
    + oval(0, -82, 12, 11, "#e9b48c")
    + disc(-4.5, -84, 1.6, _DARK)
    + disc(4.5, -84, 1.6, _DARK)
    + line("M-4 -78Q0 -74 4 -78", _DARK, 1.3)
)
_HOUSE = (
    rect(20, -96, 11, 26, "#7a4a3a")
    + rect(-38, -58, 76, 58, "#f3dfae")
    + shape("M-50 -56L-5 -100H5L50 -56Z", "#b8402f")
    + rect(-9, -32, 18, 32, "#6b4226")
    + "".join(rect(x, -46, 17, 17, "#6fb3e0") for x in (-32, 15))
    + line("M-23.5 -46V-29M-32 -37.5H-15M23.5 -46V-29M15 -37.5H32", "#fff", 1.5)
)
_BALL = (
    disc(0, -50, 50, _DARK)
    + disc(0, -50, 48, "#fff")
    + shape("M0 -68L17 -56L11 -35H-11L-17 -56Z", _DARK)
    + line("M0 -68V-86M17 -56L34 -61M11 -35L21 -21M-11 -35L-21 -21M-17 -56L-34 -61", _DARK, 2)
    + shape("M0 -85L-16 -96Q0 -102 16 -96Z M33 -61L39 -80Q49 -66 49 -49Z", _DARK)
    + shape("M-33 -61L-39 -80Q-49 -66 -49 -49Z", _DARK)
    + shape("M20 -22L40 -22Q31 -8 14 -3Z M-20 -22L-40 -22Q-31 -8 -14 -3Z", _DARK)
)
_DOG = (
    line("M-42 -52Q-58 -60 -54 -78", "#96603a", 7)
    + line("M-36 -5V-40M-22 -5V-40M8 -5V-40M21 -5V-40", "#96603a", 10)
    + rect(-45, -62, 73, 34, "#96603a", 16)
    + line("M10 -55L14 -76", "#96603a", 26)
    + line("M0 -62L25 -58", "#d23a3a", 5)
    + oval(14, -82, 22, 18, "#96603a")
    + oval(38, -76, 17, 10, "#d9b48a")
    + oval(38, -65, 4, 6, "#e0697a")
    + disc(53, -80, 4.5, _DARK)
    + disc(23, -87, 2.8, _DARK)
    + oval(0, -80, 9, 19, "#54331d")
)
_TREE = (
    shape("M-13 0Q-6 -10 -7 -50H7Q6 -10 13 0Z", "#74492b")
    + "".join(disc(x, y, 24, "#2f8f3f") for x, y in ((-22, -56), (22, -56), (0, -76), (0, -56)))
    + "".join(oval(x, y, 9, 6, "#57b35c") for x, y in ((-24, -62), (4, -84), (20, -54)))
)
_CUP = (
    line("M30 -78Q62 -80 58 -52Q55 -28 28 -30", "#3566c9", 10)
    + shape("M-38 -92H38L33 -12Q32 0 20 0H-20Q-32 0 -33 -12Z", "#3566c9")
    + oval(0, -91, 38, 9, "#dfe8fa")
    + oval(0, -90, 32, 6, "#54331d")
    + line("M-25 -68L-23 -22", "#8fb0ee", 4)
)
_CHAIR = (
    line("M-20 -12V-96M20 -12V-96", "#9a6a2f", 7)
    + line("M-20 -94H20M-20 -78H20M-20 -63H20", "#b9853f", 9)
    + line("M-30 -8V-36M30 -8V-36", "#b9853f", 8)
    + line("M-42 -9Q0 3 42 -9", "#9a6a2f", 6)
    + shape("M-24 -50H24L36 -38V-31H-36V-38Z", "#8e3fa8")
)
OBJECTS = {
    "cat": _CAT,
    "person": _PERSON,
    "house": _HOUSE,
    "ball": _BALL,
    "dog": placed(-8, 0, _DOG),
    "tree": _TREE,
    "cup": _CUP,
    "chair": _CHAIR,
}
