"""Draw a small collection of scenes, so that the demo and the tests need no download."""

import colorsys
import math
from collections.abc import Callable
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

_SIZE = 192, 144
_WIDTH, _HEIGHT = 384, 288  # drawn at twice the size, because Pillow's shapes have hard edges

_Colour = tuple[int, int, int]


def draw_collection(folder: Path, per_kind: int = 30, seed: int = 0) -> list[Path]:
    """Write `per_kind` JPEGs of each of eight kinds of scene as `folder/kind/NN.jpg`, and list them."""
    paths = []
    for kind, draw in _SCENES.items():
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for number in range(per_kind):
            canvas = _Canvas(Random(f"{seed}/{kind}/{number}"))
            draw(canvas)
            paths.append(folder / kind / f"{number:02}.jpg")
            canvas.image.reduce(_WIDTH // _SIZE[0]).save(paths[-1], quality=88)
    return paths


class _Canvas:
    """An image with a pen, and the chance that varies it."""

    def __init__(self, chance: Random) -> None:
        self.image = Image.new("RGB", (_WIDTH, _HEIGHT))
        self.pen = ImageDraw.Draw(self.image)
        self.between = chance.uniform
        self.count = chance.randint
        self._cast = chance.uniform(-10, 10)

    def colour(self, hue: float, saturation: float, value: float) -> _Colour:
        """A colour near the given one, with the hue in degrees."""
        value = min(1.0, value * self.between(0.94, 1.06))
        red, green, blue = colorsys.hsv_to_rgb((hue + self._cast) / 360 % 1, saturation, value)
        return round(255 * red), round(255 * green), round(255 * blue)

    def wash(self, upper: _Colour, lower: _Colour, top: float = 0, bottom: float = _HEIGHT) -> None:
        """Fill the rows from `top` to `bottom` with a gradient."""
        ends = Image.frombytes("RGB", (1, 2), bytes(upper + lower))
        rows = int(bottom) - int(top)
        column = ends.resize((1, rows), Image.Resampling.BILINEAR, box=(0, 0.5, 1, 1.5))
        self.image.paste(column.resize((_WIDTH, rows), Image.Resampling.NEAREST), (0, int(top)))

    def spot(self, top: float = 0, bottom: float = _HEIGHT) -> tuple[float, float]:
        return self.between(15, _WIDTH - 15), self.between(top, bottom)

    def oval(self, x: float, y: float, across: float, down: float, colour: _Colour) -> None:
        self.pen.ellipse((x - across, y - down, x + across, y + down), colour)

    def hill(self, level: float, swell: float, colour: _Colour) -> None:
        """Fill everything below a gentle wave."""
        length, phase = self.between(45, 95), self.between(0, math.tau)
        crest = [(x, level + swell * math.sin(x / length + phase)) for x in range(0, _WIDTH + 1, 8)]
        self.pen.polygon([*crest, (_WIDTH, _HEIGHT), (0, _HEIGHT)], colour)


def _balloons(c: _Canvas) -> None:
    c.wash(c.colour(205, 0.55, 0.95), c.colour(195, 0.2, 1))
    for _ in range(c.count(2, 4)):
        x, y = c.spot(60, 270)
        for offset, puff in ((-26, 13), (0, 20), (28, 12)):
            c.oval(x + offset, y - puff, puff * 1.6, puff, (250, 252, 255))
    for size in sorted(c.between(16, 42) for _ in range(c.count(3, 5))):
        x, y = c.spot(40, 200)
        cloth = c.colour(c.between(-60, 50), 0.75, 0.92)
        c.pen.polygon(
            [(x - 0.8 * size, y + 0.6 * size), (x + 0.8 * size, y + 0.6 * size), (x, y + 1.5 * size)], cloth
        )
        for share, colour in ((1, cloth), (0.6, (255, 244, 214)), (0.25, cloth)):
            c.oval(x, y, size * share, size, colour)
        c.pen.rectangle((x - size / 7, y + 1.5 * size, x + size / 7, y + 1.75 * size), (110, 72, 40))


def _city(c: _Canvas) -> None:
    c.wash(c.colour(235, 0.75, 0.16), c.colour(265, 0.55, 0.42))
    for _ in range(30):
        c.oval(*c.spot(0, 150), 1, 1, (230, 230, 255))
    moon = c.between(10, 20)
    c.oval(*c.spot(25, 70), moon, moon, (250, 244, 210))
    left = -c.count(0, 20)
    while left < _WIDTH:
        width, top, light = 14 * c.count(2, 4) + 6, c.count(85, 205), c.colour(46, 0.6, 1)
        c.pen.rectangle((left, top, left + width, _HEIGHT), c.colour(235, 0.5, c.between(0.07, 0.17)))
        for x in range(left + 6, left + width - 6, 14):
            for y in range(top + 8, _HEIGHT - 8, 18):
                if c.count(0, 1):
                    c.pen.rectangle((x, y, x + 6, y + 9), light)
        left += width + c.count(2, 8)


def _desert(c: _Canvas) -> None:
    c.wash(c.colour(38, 0.3, 1), c.colour(45, 0.15, 1))
    sun, level = c.between(14, 26), c.between(105, 150)
    c.oval(*c.spot(30, 75), sun, sun, (255, 214, 110))
    for layer in range(4):
        c.hill(
            level + 38 * layer,
            c.between(8, 20),
            c.colour(36 - 3 * layer, 0.48 + 0.08 * layer, 0.95 - 0.06 * layer),
        )
    for _ in range(c.count(1, 3)):
        (x, y), tall, green = c.spot(215, 280), c.between(50, 95), c.colour(110, 0.5, 0.42)
        c.pen.rounded_rectangle((x - 7, y - tall, x + 7, y), 7, green)
        for reach in (-20, 20):
            elbow = y - tall * c.between(0.3, 0.55)
            c.pen.line([(x, elbow), (x + reach, elbow), (x + reach, elbow - tall / 3)], green, 9, "curve")


def _flowers(c: _Canvas) -> None:
    c.wash(c.colour(95, 0.55, 0.7), c.colour(120, 0.65, 0.42))
    hue = c.between(300, 350)
    for _ in range(c.count(6, 11)):
        (x, y), size, petals = c.spot(20, 260), c.between(11, 22), c.count(5, 7)
        c.pen.line((x, y, x + c.between(-20, 20), _HEIGHT), c.colour(115, 0.7, 0.33), 4)
        colour, start = c.colour(hue, c.between(0.25, 0.7), 0.97), c.between(0, math.tau)
        for petal in range(petals):
            angle = start + math.tau * petal / petals
            c.oval(x + size * math.cos(angle), y + size * math.sin(angle), 0.62 * size, 0.62 * size, colour)
        c.oval(x, y, 0.55 * size, 0.55 * size, (255, 208, 64))


def _forest(c: _Canvas) -> None:
    c.wash(c.colour(150, 0.15, 0.88), c.colour(140, 0.3, 0.7))
    for layer in range(3):
        level, green = (
            c.between(150, 175) + 52 * layer,
            c.colour(155, 0.35 + 0.17 * layer, 0.56 - 0.16 * layer),
        )
        c.hill(level, 8, green)
        for _ in range(c.count(7, 11)):
            x, tall = c.between(0, _WIDTH), c.between(70, 115) + 18 * layer
            for tier in range(3):
                tip, half = level + 10 - tall * (1 - tier / 4), tall * (0.13 + 0.045 * tier)
                c.pen.polygon([(x, tip), (x - half, tip + tall / 2), (x + half, tip + tall / 2)], green)


def _mountains(c: _Canvas) -> None:
    c.wash(c.colour(215, 0.35, 0.8), c.colour(210, 0.08, 0.95))
    for top in sorted(c.between(35, 150) for _ in range(c.count(4, 6))):
        x, slope, value = c.between(0, _WIDTH), c.between(0.8, 1.2), c.between(0.42, 0.6)
        half, cap = (_HEIGHT - top) * slope, c.between(32, 52)
        c.pen.polygon([(x, top), (x - half, _HEIGHT), (x + half, _HEIGHT)], c.colour(220, 0.22, value))
        c.pen.polygon(
            [(x, top), (x + half / 5, _HEIGHT), (x + half, _HEIGHT)], c.colour(222, 0.3, value - 0.13)
        )
        edge = [(x + cap * slope * step / 2, top + cap * (0.75 if step % 2 else 1)) for step in range(-2, 3)]
        c.pen.polygon([(x, top), *edge], (246, 249, 255))
    c.hill(c.between(245, 270), 8, (232, 239, 248))


def _reef(c: _Canvas) -> None:
    c.wash(c.colour(188, 0.75, 0.8), c.colour(212, 0.9, 0.4))
    c.hill(c.between(255, 275), 7, c.colour(48, 0.35, 0.68))
    for _ in range(c.count(4, 8)):
        x, tall = c.between(0, _WIDTH), c.count(50, 140)
        stem = [(x + 6 * math.sin(x + up / 12), _HEIGHT - up) for up in range(0, tall, 6)]
        c.pen.line(stem, c.colour(150, 0.8, 0.52), 6)
    for _ in range(c.count(4, 8)):
        (x, y), size, facing = c.spot(25, 225), c.between(13, 28), 2 * c.count(0, 1) - 1
        colour, tail = c.colour(c.between(18, 50), 0.85, 1), x - facing * 1.6 * size
        c.pen.polygon([(x, y), (tail, y - size / 2), (tail, y + size / 2)], colour)
        c.oval(x, y, size, 0.55 * size, colour)
        c.oval(x + facing * 0.55 * size, y - size / 8, 2.5, 2.5, (20, 30, 50))


def _sunset(c: _Canvas) -> None:
    horizon, sun, x = c.between(150, 200), c.between(24, 44), c.between(70, _WIDTH - 70)
    c.wash(c.colour(335, 0.65, 0.62), c.colour(28, 0.78, 1), bottom=horizon)
    glow = c.colour(46, 0.5, 1)
    c.oval(x, horizon - c.between(0, 40), sun, sun, glow)
    c.wash(c.colour(345, 0.62, 0.55), c.colour(280, 0.62, 0.24), top=horizon)
    for row in range(int(horizon) + 5, _HEIGHT, 11):
        half = sun * c.between(0.3, 1.2)
        c.oval(x + c.between(-9, 9), row, half, 1.5, glow)
    (x, y), dark = c.spot(horizon + 12, horizon + 55), (40, 18, 44)
    c.pen.polygon([(x - 26, y), (x + 26, y), (x + 17, y + 9), (x - 17, y + 9)], dark)
    c.pen.polygon([(x + 4, y - 52), (x + 22, y - 3), (x - 20, y - 3)], dark)


_SCENES: dict[str, Callable[[_Canvas], None]] = {
    "balloons": _balloons,
    "city": _city,
    "desert": _desert,
    "flowers": _flowers,
    "forest": _forest,
    "mountains": _mountains,
    "reef": _reef,
    "sunset": _sunset,
}
