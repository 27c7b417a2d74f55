"""SVG elements as text, for the artwork. Lengths are in the canvas's units, y downwards."""

from colorsys import hsv_to_rgb


def rect(x: float, y: float, width: float, height: float, fill: str, radius: float = 0) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="{radius}" fill="{fill}"/>'


def oval(x: float, y: float, across: float, down: float, fill: str) -> str:
    return f'<ellipse cx="{x:.3f}" cy="{y:.3f}" rx="{across:.3f}" ry="{down:.3f}" fill="{fill}"/>'


def disc(x: float, y: float, radius: float, fill: str) -> str:
    return oval(x, y, radius, radius, fill)


def shape(path: str, fill: str) -> str:
    return f'<path d="{path}" fill="{fill}"/>'


def line(path: str, color: str, width: float) -> str:
    return (
        f'<path d="{path}" fill="none" stroke="{color}" stroke-width="{width}" '
        'stroke-linecap="round" stroke-linejoin="round"/>'
    )


def placed(x: float, y: float, *parts: str, scale: float = 1) -> str:
    return f'<g transform="translate({x:.3f} {y:.3f}) scale({scale:.4f})">{"".join(parts)}</g>'


def hsv(hue: float, saturation: float, value: float) -> str:
    return "#" + "".join(f"{round(255 * c):02x}" for c in hsv_to_rgb(hue, saturation, value))
