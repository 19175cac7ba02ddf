"""Pictures to test `twindex duplicates` with: copies, edits, and look-alikes that are no copies."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Random = np.random.Generator
Edit = Callable[[Image.Image, Random], Image.Image]
_FILTERS = list(Image.Resampling)
_TURN_FILTERS = [Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC]


def _one_of(rng: Random, choices):
    return choices[rng.integers(len(choices))]


def _words(rng: Random, count: int) -> str:
    letters = list("eeeettaaooiinnsshrrdlcumwfgypbvk")
    return " ".join("".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(count))


def halved(image: Image.Image, rng: Random) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2), _one_of(rng, _FILTERS))


def as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def recompressed(image: Image.Image, rng: Random) -> Image.Image:
    return as_jpeg(image, _one_of(rng, [20, 30]))


def brightened(image: Image.Image, rng: Random) -> Image.Image:
    if rng.random() < 0.25:
        return image.point(lambda level: min(255, level + round(0.15 * 255)))
    return ImageEnhance.Brightness(image).enhance(1.15)


def grey(image: Image.Image, rng: Random) -> Image.Image:
    return image.convert("L") if rng.random() < 0.75 else image.convert("L", (1 / 3, 1 / 3, 1 / 3, 0))


def captioned(image: Image.Image, rng: Random, words: str = "") -> Image.Image:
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
        (words or _words(rng, rng.integers(2, 6))).title(),
        ink,
        ImageFont.load_default(band * rng.uniform(0.5, 0.85)),
        anchor="lm",
        stroke_width=2 * (style == "outlined"),
        stroke_fill=(paper,) * 3,
    )
    return canvas


def tilted(image: Image.Image, rng: Random) -> Image.Image:
    return image.rotate(
        _one_of(rng, [-3, 3]),
        _one_of(rng, _TURN_FILTERS),
        expand=rng.random() < 0.5,
        fillcolor=_one_of(rng, ["black", "black", "white", "grey"]),
    )


def trimmed(image: Image.Image, rng: Random) -> Image.Image:
    across, down = round(0.05 * image.width), round(0.05 * image.height)
    part = image.crop((across, down, image.width - across, image.height - down))
    return part.resize(image.size, _one_of(rng, _FILTERS)) if rng.random() < 0.3 else part


def mirrored(image: Image.Image, rng: Random) -> Image.Image:
    return ImageOps.mirror(image)


def turned(image: Image.Image, rng: Random) -> Image.Image:
    return image.rotate(_one_of(rng, [90, 270]), expand=True)


def cropped(image: Image.Image, rng: Random) -> Image.Image:
    """By 20% on every side, or by up to that on each. Some are then resized."""
    cuts = np.full(4, 0.2) if rng.random() < 0.4 else rng.uniform(0.02, 0.2, 4)
    part = ImageOps.crop(image, tuple(np.rint(cuts * (image.size * 2)).astype(int).tolist()))
    return ImageOps.scale(part, _one_of(rng, [1, 1, 1, 0.7, 1.5]), _one_of(rng, _FILTERS))


def squared(image: Image.Image, rng: Random) -> Image.Image:
    return ImageOps.fit(image, (round(min(image.size) * _one_of(rng, [1, 1, 0.875])),) * 2)


def padded(image: Image.Image, rng: Random) -> Image.Image:
    side = _one_of(rng, [max, max, min])(image.size)
    return ImageOps.pad(image, (side, side), color=_one_of(rng, ["white", "black", "grey"]))


def on_phone(image: Image.Image, rng: Random) -> Image.Image:
    """As wide as a phone's screen, which may show a clock and a battery."""
    paper, ink = _one_of(rng, [("black", "white"), ("black", "white"), ("white", "black")])
    size = _one_of(rng, [(540, 1170), (720, 1280), (1080, 2340)])
    screen = ImageOps.pad(image, size, color=paper, centering=(0.5, rng.uniform(0.4, 0.6)))
    if rng.random() < 0.5:
        draw, unit = ImageDraw.Draw(screen), size[0] / 27
        draw.text((unit, unit / 2), f"9:{rng.integers(10, 60)}", ink, ImageFont.load_default(unit))
        draw.rectangle((24 * unit, 0.7 * unit, 26 * unit, 1.5 * unit), ink)
    return screen


def enlarged(image: Image.Image, rng: Random) -> Image.Image:
    """Blurred or halved, and then made larger than the original."""
    soft = (
        image.reduce(2) if rng.random() < 0.5 else image.filter(ImageFilter.GaussianBlur(rng.uniform(1, 2)))
    )
    return soft.resize(tuple(round(side * 1.5) for side in image.size), _one_of(rng, _TURN_FILTERS[1:]))


def watermarked(image: Image.Image, rng: Random) -> Image.Image:
    canvas, place = image.copy(), rng.uniform(0.3, 0.7, 2) * image.size
    font = ImageFont.load_default(image.height * rng.uniform(0.06, 0.15))
    layer = Image.new("L", image.size)
    ImageDraw.Draw(layer).text(tuple(place), _words(rng, 2), int(rng.integers(100, 220)), font, anchor="mm")
    light = np.mean(image.getpixel(tuple(place.astype(int).tolist()))) > 170
    canvas.paste("black" if light else "white", mask=layer)
    return canvas


def with_subject(image: Image.Image, rng: Random) -> Image.Image:
    """An oval from another part of the picture, upside down, covers 1% of it."""
    size = tuple(round(side * 0.113) for side in image.size)
    room = np.subtract(image.size, size)
    oval, canvas = Image.new("L", size), image.copy()
    ImageDraw.Draw(oval).ellipse((0, 0, *size), 255)
    while True:  # a piece of sky on the sky is no subject
        source, place = (tuple(rng.integers(room).tolist()) for _ in range(2))
        subject, behind = (image.crop((*at, *np.add(at, size).tolist())) for at in (source, place))
        subject = ImageOps.flip(subject) if rng.random() < 0.9 else ImageOps.invert(subject)
        if np.abs(np.asarray(subject, float) - np.asarray(behind))[np.asarray(oval) > 0].mean() > 15:
            canvas.paste(subject, place, oval)
            return canvas


def hue_turned(image: Image.Image, rng: Random) -> Image.Image:
    """Every colour is turned by 20 to 60 degrees, either way."""
    turn = int(rng.integers(14, 43)) * _one_of(rng, [-1, 1])
    hue, *rest = image.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda level: (level + turn) % 256), *rest]).convert("RGB")


def grainy(image: Image.Image, rng: Random) -> Image.Image:
    """Noise of 3 to 12 levels, in brightness or in each channel."""
    noise = rng.normal(0, rng.uniform(3, 12), (image.height, image.width, _one_of(rng, [1, 3])))
    return Image.fromarray(np.rint(np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def product(image: Image.Image, hue: int) -> Image.Image:
    """An oval of the picture, dyed in a hue from 0 to 255, on white."""
    shade = ImageOps.autocontrast(image.convert("L")).point(lambda level: 70 + 0.6 * level)
    dyed = Image.merge("HSV", [Image.new("L", image.size, hue % 256), Image.new("L", image.size, 150), shade])
    oval = Image.new("L", image.size)
    ImageDraw.Draw(oval).ellipse((np.multiply(image.size * 2, [0.3, 0.2, 0.7, 0.8])).tolist(), 255)
    return Image.composite(dyed.convert("RGB"), Image.new("RGB", image.size, "white"), oval)


COPIES: dict[str, Edit] = {
    edit.__name__: edit
    for edit in (
        *(halved, recompressed, brightened, grey, tilted, trimmed, enlarged),
        *(mirrored, turned, cropped, squared, padded, on_phone),
    )
}
"""Each makes a picture that holds nothing which its original lacks."""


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


def invoice(rng: Random, total: float | None = None) -> Image.Image:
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
    draw.text((500, 660), f"{total or rng.uniform(10, 9000):.2f}", "black", font)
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


def _two_captions(image: Image.Image, rng: Random) -> list[Image.Image]:
    """Other words, in one place and style."""
    style = int(rng.integers(1 << 32))
    return [captioned(image, np.random.default_rng(style), _words(rng, 3)) for _ in range(2)]


def _two_colours(image: Image.Image, rng: Random) -> list[Image.Image]:
    hue = int(rng.integers(256))
    return [product(image, hue), product(image, hue + int(rng.integers(21, 128)))]


def _coloured_and_grey(image: Image.Image, rng: Random) -> list[Image.Image]:
    coloured = product(image, int(rng.integers(256)))
    return [coloured, coloured.convert("L")]


def _two_invoices(image: Image.Image, rng: Random) -> list[Image.Image]:
    """Only the total differs."""
    entries = int(rng.integers(1 << 32))
    return [invoice(np.random.default_rng(entries), rng.uniform(1000, 9000)) for _ in range(2)]


DISTINCT: dict[str, Callable[[Image.Image, Random], list[Image.Image]]] = {
    "subject": lambda image, rng: [image, with_subject(image, rng)],
    "colour": _two_colours,
    "hue": lambda image, rng: [image, hue_turned(image, rng)],
    "grey product": _coloured_and_grey,
    "caption": _two_captions,
    "captioned": lambda image, rng: [image, captioned(image, rng)],
    "watermarked": lambda image, rng: [image, watermarked(image, rng)],
    "invoice": _two_invoices,
}
"""Each makes two pictures that align, but of which neither may be dropped."""


def scene(rng: Random, size: tuple[int, int] = (384, 256)) -> Image.Image:
    """A stand-in for a photograph: blotches of several sizes, which vary more in light than in colour."""
    layers = []
    for cells in (5, 12, 30, min(size) * 2 // 3):
        levels = rng.integers(200, size=(cells, cells, 1)) + rng.integers(50, size=(cells, cells, 3))
        layers.append(Image.fromarray(levels.astype(np.uint8)).resize(size))
    return Image.fromarray(np.mean(layers, axis=0).astype(np.uint8))
