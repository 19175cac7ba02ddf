"""Pictures to test `twindex duplicates` with: edited copies, and look-alikes that are no copies."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

Random = np.random.Generator
_FILTERS = list(Image.Resampling)
_TURN_FILTERS = [Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC]


def _one_of(rng: Random, choices):
    return choices[rng.integers(len(choices))]


def _words(rng: Random, count: int) -> str:
    letters = list("eeeettaaooiinnsshrrdlcumwfgypbvk")
    return " ".join("".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(count))


def halved(image: Image.Image, rng: Random) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2), _one_of(rng, _FILTERS))


def recompressed(image: Image.Image, rng: Random) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=30)
    return Image.open(file)


def brightened(image: Image.Image, rng: Random) -> Image.Image:
    if rng.random() < 0.25:
        return image.point(lambda level: min(255, level + round(0.15 * 255)))
    return ImageEnhance.Brightness(image).enhance(1.15)


def grey(image: Image.Image, rng: Random) -> Image.Image:
    return image.convert("L") if rng.random() < 0.75 else image.convert("L", (1 / 3, 1 / 3, 1 / 3, 0))


def captioned(image: Image.Image, rng: Random) -> Image.Image:
    """A line of text 8% to 20% high: bare, or on a solid or see-through band, or on a band that is added."""
    width, height = image.size
    band = round(height * rng.uniform(0.08, 0.2))
    style = _one_of(rng, ["bare", "outlined", "solid", "solid", "see-through", "added"])
    paper, ink = _one_of(rng, [(0, "white"), (0, "yellow"), (255, "black")])
    top = _one_of(rng, [0, height - band, height - band, int(rng.integers(height - band))])
    canvas = image.copy()
    if style == "added":
        top = _one_of(rng, [0, height, height])
        canvas = Image.new("RGB", (width, height + band), (paper,) * 3)
        canvas.paste(image, (0, 0 if top else band))
    draw = ImageDraw.Draw(canvas, "RGBA")
    if style in ("solid", "see-through"):
        draw.rectangle((0, top, width, top + band), (paper,) * 3 + (255 if style == "solid" else 140,))
    draw.text(
        (width * rng.uniform(0.02, 0.2), top + band / 2),
        _words(rng, rng.integers(2, 6)).title(),
        ink,
        ImageFont.load_default(band * rng.uniform(0.5, 0.85)),
        anchor="lm",
        stroke_width=2 * (style == "outlined"),
        stroke_fill=(paper,) * 3,
    )
    return canvas


def turned(image: Image.Image, rng: Random) -> Image.Image:
    return image.rotate(
        _one_of(rng, [-3, 3]),
        _one_of(rng, _TURN_FILTERS),
        expand=rng.random() < 0.5,
        fillcolor=_one_of(rng, ["black", "black", "white", "grey"]),
    )


def cropped(image: Image.Image, rng: Random) -> Image.Image:
    across, down = round(0.05 * image.width), round(0.05 * image.height)
    part = image.crop((across, down, image.width - across, image.height - down))
    return part.resize(image.size, _one_of(rng, _FILTERS)) if rng.random() < 0.3 else part


EDITS: dict[str, Callable[[Image.Image, Random], Image.Image]] = {
    edit.__name__: edit for edit in (halved, recompressed, brightened, grey, captioned, turned, cropped)
}


def _noisy(levels: np.ndarray, spread: float, rng: Random) -> Image.Image:
    noise = spread * rng.standard_normal((*levels.shape[:2], 1), np.float32)
    return Image.fromarray((levels + noise).clip(0, 255).astype(np.uint8))


def solid(rng: Random) -> Image.Image:
    return Image.new("RGB", (320, 240), tuple(rng.integers(256, size=3).tolist()))


def blank_page(rng: Random) -> Image.Image:
    """A scan, with the scanner's shadow along two edges."""
    levels = np.full((560, 400, 3), rng.uniform(235, 250), np.float32)
    levels[:, :10] = levels[-8:] = 90
    return _noisy(levels, 3, rng)


def dark_frame(rng: Random) -> Image.Image:
    """Sensor noise, under a camera's time stamp."""
    image = _noisy(np.full((360, 480, 3), rng.uniform(3, 14), np.float32), 5, rng)
    stamp = f"2024-03-09 {rng.integers(24):02}:{rng.integers(60):02}:{rng.integers(60):02}"
    ImageDraw.Draw(image).text((12, 330), stamp, "white", ImageFont.load_default(18))
    return image


def sky(rng: Random) -> Image.Image:
    """A gradient, upright or slanting, sometimes with the moon near its middle."""
    top = np.array([70, 120, 210]) + rng.normal(0, 12, 3)
    down, across = np.mgrid[-1:1:300j, -1:1:400j]
    ramp = rng.uniform(20, 50) * (down + _one_of(rng, [0, 1]) * across)
    image = _noisy(top + ramp[..., None], 2, rng)
    if rng.random() < 0.5:
        ImageDraw.Draw(image).circle(tuple(rng.normal((200, 150), 10)), rng.uniform(8, 20), "white")
    return image


def text_page(rng: Random) -> Image.Image:
    """Full lines of other words under one heading."""
    image = Image.new("RGB", (620, 877), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    draw.text((60, 50), "Minutes of the meeting", "black", ImageFont.load_default(28))
    for top in range(120, 800, 20):
        draw.text((60, top), _words(rng, 18), "black", font)
    draw.rectangle((560, 100, 620, 877), "white")
    return image


def invoice(rng: Random) -> Image.Image:
    """One form, with other entries."""
    image = Image.new("RGB", (620, 877), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    draw.ellipse((50, 40, 130, 120), "navy")
    draw.text((380, 50), "INVOICE", "black", ImageFont.load_default(44))
    draw.rectangle((50, 250, 570, 280), "grey")
    for top in range(280, 640, 40):
        draw.rectangle((50, top, 570, top + 40), outline="black")
    for top in (170, 292, 332):
        draw.text((60, top), _words(rng, 3), "black", font)
        draw.text((500, top), f"{rng.uniform(10, 9000):.2f}", "black", font)
    return image


def screenshot(rng: Random) -> Image.Image:
    """One window, light or dark, with from two lines of other words to a paneful."""
    paper, ink, side = _one_of(rng, [("white", "black", "#dde"), ("#1e1e1e", "#ddd", "#334")])
    image = Image.new("RGB", (960, 540), paper)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    draw.rectangle((0, 0, 960, 44), "#2b5797")
    draw.rectangle((0, 44, 200, 540), side)
    draw.rectangle((800, 480, 930, 520), "#2b5797")
    same = np.random.default_rng(0)
    for top in range(64, 500, 36):
        draw.circle((24, top + 8), 11, tuple(same.integers(256, size=3).tolist()))
        draw.text((48, top), _words(same, 2), ink, font)
    for line in range(_one_of(rng, [2, 5, 18])):
        draw.text((230, 70 + 22 * line), _words(rng, 12), ink, font)
    return image


def slide(rng: Random) -> Image.Image:
    """One template, with another title and other points."""
    image = Image.new("RGB", (640, 360), "#f4f0e6")
    draw = ImageDraw.Draw(image)
    draw.polygon([(640, 0), (640, 360), (470, 360)], "#c0392b")
    draw.circle((560, 280), 44, "white")
    draw.text((40, 30), _words(rng, 3).title(), "black", ImageFont.load_default(30))
    for line in range(rng.integers(4)):
        draw.text((60, 120 + 40 * line), _words(rng, 5), "#333", ImageFont.load_default(18))
    return image


LOOK_ALIKES: dict[str, Callable[[Random], Image.Image]] = {
    draw.__name__: draw
    for draw in (solid, blank_page, dark_frame, sky, text_page, invoice, screenshot, slide)
}


def scene(rng: Random, size: tuple[int, int] = (384, 256)) -> Image.Image:
    """A stand-in for a photograph: blotches of several sizes, which vary more in light than in colour."""
    layers = []
    for cells in (5, 12, 30):
        levels = rng.integers(200, size=(cells, cells, 1)) + rng.integers(50, size=(cells, cells, 3))
        layers.append(Image.fromarray(levels.astype(np.uint8)).resize(size))
    return Image.fromarray(np.mean(layers, axis=0).astype(np.uint8))
