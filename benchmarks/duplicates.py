"""What `twindex duplicates` finds beside imagehash's pHash, what it wrongly joins, and what that costs.

    python -m benchmarks.duplicates copies [--cifar] [--descriptor NAME] [--offset N]
    python -m benchmarks.duplicates pairs [--offset N]
    python -m benchmarks.duplicates keepers [--offset N]
    python -m benchmarks.duplicates look-alikes
    python -m benchmarks.duplicates leakage [--sheet FILE]
    python -m benchmarks.duplicates cost

The constants were set on COREL's offsets 0, 1, 3 and 4, on CIFAR-10's training images, and with a look at
the camera photos. Files are made in a temporary folder.
"""

import argparse
import io
import shutil
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import twindex
from benchmarks.copies import COPIES, DISTINCT, LOOK_ALIKES, Random, grainy, halved, with_subject
from benchmarks.measuring import command, data_folder, show
from benchmarks.resaves import RESAVES, encoded
from twindex.cluster.local import local_cluster
from twindex.copies.comparison import compare
from twindex.copies.pictures import DecodedFile
from twindex.deduplication.results import Group

PRECISION = 0.99


def corel(data: Path, offset: int | None = None) -> list[Path]:
    """All 1,000 pictures, or every fifth from that number on."""
    paths = sorted((data / "corel1k").rglob("*.jpg"), key=lambda path: int(path.stem))
    return paths if offset is None else paths[offset::5]


def opened(path: Path) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def save(image: Image.Image, path: Path, rng: Random) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=int(rng.choice([75, 90])))


def plant_copies(originals: list[Path], chosen: list[Path], folder: Path, every: int = 1) -> None:
    """`original/NAME`, and `KIND/NAME` for the chosen: each gets one in `every` of the kinds, in turn."""
    rng = np.random.default_rng(100)
    (folder / "original").mkdir(parents=True, exist_ok=True)
    for path in originals:
        shutil.copyfile(path, folder / "original" / path.name)
    for turn, path in enumerate(chosen):
        image = opened(path)
        for kind in list(COPIES)[turn % every :: every]:
            save(COPIES[kind](image, rng), folder / kind / path.name, rng)


def pairs_of(groups: list[Group]) -> list[tuple[str, str]]:
    return [pair for group in groups for pair in combinations(group.keys, 2)]


def score(pairs: list[tuple[str, str]], keys: list[str]) -> tuple[float, dict[str, float]]:
    """Pair precision, and by kind and in all, the share of copies that are paired with their original."""
    right = [pair for pair in pairs if Path(pair[0]).name == Path(pair[1]).name]
    kinds = [{Path(key).parent.name for key in pair} for pair in right]
    found = Counter(name for pair in kinds if "original" in pair for name in pair - {"original"})
    made = Counter(name for key in keys if (name := Path(key).parent.name) in COPIES)
    shares = {name: found[name] / made[name] for name in COPIES if made[name]}
    return len(right) / max(1, len(pairs)), shares | {"all": found.total() / made.total()}


def phash_pairs(folder: Path, keys: list[str]) -> tuple[int, list[tuple[str, str]]]:
    """The widest Hamming radius that keeps the precision, chosen knowing the truth, and its pairs."""
    import imagehash

    hashes = np.array([int(str(imagehash.phash(opened(folder / key))), 16) for key in keys], np.uint64)
    first, second = np.triu_indices(len(keys), 1)
    gaps = np.bitwise_count(hashes[first] ^ hashes[second])
    names = np.unique([Path(key).name for key in keys], return_inverse=True)[1]
    right = names[first] == names[second]
    radius = max((r for r in range(gaps.min(), 33) if right[gaps <= r].mean() >= PRECISION), default=0)
    return radius, [
        (keys[a], keys[b]) for a, b in zip(first[gaps <= radius], second[gaps <= radius], strict=True)
    ]


def groups_in(folder: Path, options: argparse.Namespace) -> list[Group]:
    index = folder.with_suffix(".twx")
    with local_cluster(options.workers) as cluster:
        twindex.build(folder, index, descriptor=options.descriptor, hasher="lsh", client=cluster.client)
        return twindex.duplicates(index, client=cluster.client)


def cifar(data: Path) -> Iterator[tuple[str, bytes]]:
    """Each picture's name, such as `test_0001-cat.jpg`, and its content."""
    with tarfile.open(data / "cifar10.tar.gz") as archive:
        for member in archive:
            if member.isfile():
                path = Path(member.name)
                yield f"{path.stem}-{path.parent.name}.jpg", archive.extractfile(member).read()


def write_cifar(folder: Path, prefix: str = "") -> list[Path]:
    folder.mkdir(parents=True)
    for name, content in cifar(data_folder()):
        if name.startswith(prefix):
            (folder / name).write_bytes(content)
    return sorted(folder.iterdir())


def copies(options: argparse.Namespace, folder: Path) -> None:
    """Every second COREL picture of the offset, and the even camera photos, each with every kind of copy."""
    data = data_folder()
    photos = sorted((data / "photos").glob("*.jpg"))
    plant_copies(corel(data), corel(data, options.offset)[::2], folder)
    plant_copies(photos, photos[1::2], folder)
    keys = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.jpg"))
    if options.cifar:
        write_cifar(folder / "cifar")
    groups, planted = groups_in(folder, options), set(keys)
    ours = [pair for pair in pairs_of(groups) if planted.intersection(pair)]
    radius, rival = phash_pairs(folder, keys)
    kept = [
        (group.keep, key) for group in groups for key in group.keys[1:] if group.keep.startswith("original/")
    ]
    on_camera = [key for key in keys if not Path(key).stem.isdigit()]
    columns = {
        "Found": score(ours, keys),
        "Of the camera photos": score([pair for pair in ours if pair[0] in on_camera], on_camera),
        "With the original kept": score([pair for pair in kept if pair[1] in planted], keys),
        f"pHash, radius {radius}": score(rival, keys),
    }
    rows = [[kind, *(f"{shares[kind]:.3f}" for _, shares in columns.values())] for kind in [*COPIES, "all"]]
    show(["Copy", *columns], [*rows, ["precision", *(f"{each:.4f}" for each, _ in columns.values())]])
    print(
        "Wrongly joined:",
        sorted({(Path(a).name, Path(b).name) for a, b in ours if Path(a).name != Path(b).name}),
    )


def pairs(options: argparse.Namespace, folder: Path) -> None:
    """Pairs that align but are no copies, and pairs of an original and a worse copy, each judged alone."""
    rng, data = np.random.default_rng(100), data_folder()

    def saved(image: Image.Image, *later: Image.Image) -> DecodedFile:
        file = io.BytesIO()
        if later:
            image.save(file, rng.choice(["TIFF", "WEBP"]), save_all=True, append_images=later)
        else:
            image.save(file, "JPEG", quality=int(rng.choice([75, 90])))
        return DecodedFile(file.getvalue())

    tiny = [content for name, content in cifar(data) if name.startswith("test_000")]
    sets = {
        "COREL": [path.read_bytes() for path in corel(data, options.offset)[::2]],
        "Camera": [path.read_bytes() for path in sorted((data / "photos").glob("*.jpg"))[1::2]],
        "CIFAR-10": tiny,
    }
    joined, kept, made = Counter(), Counter(), Counter()
    for title, contents in sets.items():
        for content in contents:
            image, original = opened(io.BytesIO(content)), DecodedFile(content)
            for kind, make in DISTINCT.items():
                if (
                    title == "COREL"
                    or kind in ("subject", "colour", "hue")
                    or (title == "Camera" and kind != "invoice")
                ):
                    files = [original if each is image else saved(each) for each in make(image, rng)]
                    verdict = compare(*files)
                    made[kind, title] += 1
                    joined[kind, title] += bool(verdict and any(verdict.covers))
                    kept[kind, title] += bool(verdict and verdict.better > 0)
            verdict = compare(original, saved(grainy(image, rng)))
            made["grainy", title] += 1
            kept["grainy", title] += bool(verdict and (verdict.better or verdict.finer) > 0)
            small = ImageOps.contain(image, (256, 256)) if title != "CIFAR-10" else image
            verdict = compare(
                saved(small, small.rotate(180), small),
                saved(small, small.rotate(180), with_subject(small, rng)),
            )
            made["later frame", title] += 1
            joined["later frame", title] += bool(verdict and any(verdict.covers))
    kinds = [*DISTINCT, "later frame"]
    rows = [[kind, *(f"{joined[kind, each]} of {made[kind, each]}" for each in sets)] for kind in kinds]
    show(["Pairs joined", *sets], rows)
    rows = [
        [kind, *(f"{kept[kind, each]} of {made[kind, each]}" for each in sets)]
        for kind in ("watermarked", "captioned", "grainy")
    ]
    show(["The original leads", *sets], rows)


def keepers(options: argparse.Namespace, folder: Path) -> None:
    """Which of an original and a copy with its framing would be dropped, by their pixels alone."""
    rng, data = np.random.default_rng(100), data_folder()
    parts = []
    for path in sorted((data / "photos").glob("*.jpg"))[1::2]:
        photo = opened(path)
        for reduced in map(photo.reduce, [1, 2, 3, 4, 5] * 4):
            left, top = (int(rng.integers(side - 300)) for side in reduced.size)
            part = reduced.crop((left, top, left + 300, top + 200))
            parts.append(encoded(part, (75, 85, 95, "PNG")[len(parts) % 4]))
    sets = {
        "COREL": [path.read_bytes() for path in corel(data, options.offset)[::2]],
        "Parts of camera photos": parts,
        "CIFAR-10": [content for name, content in cifar(data) if name.startswith("test_000")],
    }

    def dropped(original: DecodedFile, copy: bytes) -> str:
        verdict = compare(original, DecodedFile(copy))
        if not (verdict and any(verdict.covers)):
            return "neither"
        lead = verdict.better or verdict.finer
        return (
            "either"
            if not lead
            else "neither"
            if not verdict.covers[lead < 0]
            else ("copy", "original")[lead < 0]
        )

    outcomes, counts = ("copy", "neither", "either", "original"), Counter()
    for title, contents in sets.items():
        for original in map(DecodedFile, contents):
            for kind, make in RESAVES.items():
                counts[kind, title, dropped(original, make(original.picture.image, rng))] += 1
    rows = [
        [kind, *(" / ".join(str(counts[kind, title, each]) for each in outcomes) for title in sets)]
        for kind in RESAVES
    ]
    show([f"Dropped: {' / '.join(outcomes)}", *sets], rows)


def look_alikes(options: argparse.Namespace, folder: Path) -> None:
    """50 different pictures of each kind, and halved copies of 20 of them."""
    rng = np.random.default_rng(100)
    for kind, draw in LOOK_ALIKES.items():
        (folder / kind).mkdir(parents=True)
        for number in range(50):
            image = draw(rng)
            image.save(folder / kind / f"{number}.jpg", quality=90)
            if number < 20:
                halved(image, rng).save(folder / kind / f"{number}.half.jpg", quality=90)
    found, rows = pairs_of(groups_in(folder, options)), []
    for kind in LOOK_ALIKES:
        own = [pair for pair in found if pair[0].startswith(f"{kind}/")]
        right = sum(a.split(".")[0] == b.split(".")[0] for a, b in own)
        rows.append([kind, right, len(own) - right])
    show(["Kind", "Halved copies found, of 20", "Wrong pairs"], rows)


def leakage(options: argparse.Namespace, folder: Path) -> None:
    """A tenth of CIFAR-10's test images, and 500 planted copies, against a fifth of its training images."""
    rng, train = np.random.default_rng(100), write_cifar(folder / "train", "train_1")
    write_cifar(folder / "test", "test_00")
    kinds = [kind for kind in COPIES if kind not in ("on_phone", "squared", "padded")]
    for number, path in enumerate(rng.choice(train, 50 * len(kinds), replace=False)):
        kind = kinds[number % len(kinds)]
        save(COPIES[kind](opened(path), rng), folder / "test" / kind / path.name, rng)
    with local_cluster(options.workers) as cluster:
        twindex.build(
            folder / "train",
            folder / "x.twx",
            descriptor=options.descriptor,
            hasher="lsh",
            client=cluster.client,
        )
        found = twindex.duplicates(
            folder / "x.twx", other=folder / "test", edited=True, client=cluster.client
        )
    near = [copy for copy in found if copy.match != "edited"]
    right = Counter(Path(copy.query).parent.name for copy in near if Path(copy.query).name == copy.key)
    show(["Planted copies found, of 50", *kinds], [["", *(right[kind] for kind in kinds)]])
    own = [copy for copy in found if "/" not in copy.query]
    print("CIFAR-10's own test images with a match:", dict(Counter(copy.match for copy in own)))
    if options.sheet:
        sheet, shown = (
            Image.new("RGB", (10 * 140, 10 * 70), "white"),
            [copy for copy in own if copy.match == "near"],
        )
        for at, number in enumerate(rng.permutation(len(shown))[:100]):
            for side, path in enumerate(
                (folder / "test" / shown[number].query, folder / "train" / shown[number].key)
            ):
                sheet.paste(opened(path).resize((64, 64)), (at % 10 * 140 + 65 * side, at // 10 * 70))
        sheet.save(options.sheet)


def different_pictures(count: int) -> Iterator[Image.Image]:
    """384 x 256 pictures with the detail of photographs: each is two COREL pictures, warped and blended."""
    rng = np.random.default_rng(0)
    images = [opened(path).resize((384, 256)) for path in corel(data_folder())]
    for _ in range(count):
        layers = []
        for number in rng.choice(len(images), 2, replace=False):
            corners = np.array([0, 0, 0, 256, 384, 256, 384, 0]) + rng.uniform(0, 90, 8) * [
                1,
                1,
                1,
                -1,
                -1,
                -1,
                -1,
                1,
            ]
            layers.append(images[number].transform((384, 256), Image.Transform.QUAD, corners.tolist()))
        yield Image.blend(*layers, 0.5)


def cost(options: argparse.Namespace, folder: Path) -> None:
    """Whole commands, with default settings. The smaller collection is the first tenth of the larger."""
    rng, kinds, large = np.random.default_rng(100), list(COPIES.values()), options.items
    pictures = different_pictures(large)
    for number, image in enumerate(islice(pictures, large * 19 // 20)):
        tenth = folder / "large" / str(number * 200 // (19 * large))
        save(image, tenth / f"{number}.jpg", rng)
        if number % 19 == 0:
            save(kinds[number // 19 % len(kinds)](image, rng), tenth / f"{number} copy.jpg", rng)
    collections = {"5% copies, a tenth": folder / "large/0", "5% copies": folder / "large"}
    original, others = corel(data_folder())[537], sorted((folder / "large").glob("[1-9]/*[0-9].jpg"))
    for title in ("others", "identical files", "resized and recompressed copies"):
        target = collections[f"A tenth and 5,000 {title}"] = shutil.copytree(
            folder / "large/0", folder / title
        )
        for number in range(5000):
            if title.startswith("resized"):
                width = int(rng.integers(192, 385))
                copy = opened(original).resize((width, round(width * 2 / 3)))
                copy.save(target / f"more{number}.jpg", quality=int(rng.integers(50, 96)))
            else:
                shutil.copyfile(
                    others[number] if title == "others" else original, target / f"more{number}.jpg"
                )
    rows = []
    command("index", folder / "large/0", folder / "warm.twx", "--json")  # so that no timed command compiles
    for number, (title, source) in enumerate(collections.items()):
        index, workers = folder / f"{number}.twx", f"--workers={options.workers}"
        build = command("index", source, index, workers, "--json")
        found = command("duplicates", index, workers, "--json", memory=True)
        listed = sum(len(group["keys"]) - 1 for group in found.printed)
        times = f"{build.seconds:.1f}", f"{found.seconds:.1f}", f"{found.seconds / build.seconds:.2f}"
        rows.append(
            [
                title,
                f"{twindex.info(index)['items']:,}",
                f"{listed:,}",
                *times,
                f"{found.driver_bytes / 1e6:.0f}",
            ]
        )
    show(["Collection", "Items", "Copies listed", "Build, s", "`duplicates`, s", "Ratio", "Driver, MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    runs = {
        run.__name__.replace("_", "-"): run for run in (copies, pairs, keepers, look_alikes, leakage, cost)
    }
    parser.add_argument("part", choices=runs)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--descriptor", default="mobilenet")
    parser.add_argument("--offset", type=int, default=2, choices=range(5))
    parser.add_argument("--cifar", action="store_true", help="add CIFAR-10 as distractors")
    parser.add_argument("--sheet", type=Path, metavar="FILE", help="draw 100 of the pairs that were found")
    parser.add_argument("--items", type=int, default=10_000, help="in the larger collection of `cost`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs[options.part](options, Path(folder, "pictures"))


if __name__ == "__main__":
    main()
