"""What `twindex duplicates` finds beside imagehash's pHash, and what it wrongly joins.

    python -m benchmarks.duplicates copies DATA [--one-edit] [--cifar SHEETS] [--offset N]
    python -m benchmarks.duplicates look-alikes

DATA holds `corel1k/<class>/<number>.jpg` and `cifar10.tar.gz`. Files are made in a temporary folder.
"""

import argparse
import shutil
import tarfile
import tempfile
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import twindex
from benchmarks.copies import EDITS, LOOK_ALIKES, halved
from twindex.cluster.local import local_cluster
from twindex.stages.duplicates import Group

PRECISION = 0.99


def plant_copies(corel: Path, folder: Path, offset: int, one_edit: bool) -> None:
    """COREL-1k as `original/N.jpg`, and copies of every fifth picture as `EDIT/N.jpg`."""
    rng = np.random.default_rng(100 + offset)
    for name in ("original", *EDITS):
        (folder / name).mkdir(parents=True)
    for path in sorted(corel.rglob("*.jpg")):
        shutil.copyfile(path, folder / "original" / path.name)
        turn, rest = divmod(int(path.stem), 5)
        if rest == offset:
            image = Image.open(path).convert("RGB")
            for name in [list(EDITS)[turn % len(EDITS)]] if one_edit else EDITS:
                EDITS[name](image, rng).save(folder / name / path.name, quality=int(rng.choice([75, 90])))


def pairs_of(groups: list[Group]) -> list[tuple[str, str]]:
    return [pair for group in groups for pair in combinations(group.keys, 2)]


def score(pairs: list[tuple[str, str]], keys: list[str]) -> tuple[float, dict[str, float]]:
    """Pair precision, and by edit and in all, the share of copies that are paired with their original."""
    right = [sorted(map(Path, pair)) for pair in pairs if Path(pair[0]).name == Path(pair[1]).name]
    kinds = [{path.parent.name for path in pair} for pair in right]
    found = Counter(name for pair in kinds if "original" in pair for name in pair - {"original"})
    made = Counter(name for key in keys if (name := Path(key).parent.name) in EDITS)
    shares = {name: found[name] / made[name] for name in EDITS}
    return len(right) / max(1, len(pairs)), shares | {"all": found.total() / made.total()}


def phash_pairs(folder: Path, keys: list[str]) -> tuple[int, list[tuple[str, str]]]:
    """The widest Hamming radius that keeps the precision, chosen knowing the truth, and its pairs."""
    import imagehash

    hashes = np.array([int(str(imagehash.phash(Image.open(folder / key))), 16) for key in keys], np.uint64)
    first, second = np.triu_indices(len(keys), 1)
    gaps = np.bitwise_count(hashes[first] ^ hashes[second])
    names = np.array([int(Path(key).stem) for key in keys])
    right = names[first] == names[second]
    radius = max(r for r in range(gaps.min(), 33) if right[gaps <= r].mean() >= PRECISION)
    return radius, [
        (keys[a], keys[b]) for a, b in zip(first[gaps <= radius], second[gaps <= radius], strict=True)
    ]


def draw_sheets(folder: Path, pairs: list[tuple[str, str]], stem: Path) -> None:
    """100 of the pairs, drawn at random, on two contact sheets."""
    chosen, side = np.random.default_rng(0).permutation(len(pairs))[:100], 128
    for page, numbers in enumerate(np.array_split(chosen, 2)):
        sheet = Image.new("RGB", (5 * (2 * side + 24), 10 * (side + 14)), "white")
        for at, number in enumerate(numbers):
            left, top = at % 5 * (2 * side + 24), at // 5 * (side + 14)
            ImageDraw.Draw(sheet).text((left, top), str(50 * page + at + 1), "black")
            for place, key in enumerate(pairs[number]):
                sheet.paste(
                    Image.open(folder / key).resize((side, side)), (left + place * (side + 2), top + 12)
                )
        sheet.save(f"{stem}-{page + 1}.png")


def groups_in(folder: Path, options: argparse.Namespace) -> list[Group]:
    index = folder.with_suffix(".twx")
    with local_cluster(options.workers) as cluster:
        twindex.build(folder, index, descriptor=options.descriptor, hasher="lsh", client=cluster.client)
        return twindex.duplicates(index, client=cluster.client)


def copies(options: argparse.Namespace, folder: Path) -> None:
    plant_copies(options.data / "corel1k", folder, options.offset, options.one_edit)
    keys = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.jpg"))
    if options.cifar:
        with tarfile.open(options.data / "cifar10.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    groups = groups_in(folder, options)
    pairs, planted = pairs_of(groups), set(keys)
    own = [pair for pair in pairs if planted.intersection(pair)]
    radius, rival = phash_pairs(folder, keys)
    for name, found in (("twindex", own), (f"pHash, radius {radius}", rival)):
        precision, shares = score(found, keys)
        print(f"{name}: {len(found):,} pairs, precision {precision:.4f}")
        print("  found " + ", ".join(f"{edit} {share:.3f}" for edit, share in shares.items()))
    print(
        "Wrongly joined:",
        sorted({(Path(a).name, Path(b).name) for a, b in own if Path(a).name != Path(b).name}),
    )
    if options.cifar:
        others = [pair for pair in pairs if not planted.issuperset(pair)]
        count = sum(not planted.issuperset(group.keys) for group in groups)
        print(f"{len(pairs):,} pairs in all, of which {len(others):,} in {count:,} groups are of CIFAR-10")
        options.cifar.mkdir(parents=True, exist_ok=True)
        draw_sheets(folder, pairs, options.cifar / "all")
        draw_sheets(folder, others, options.cifar / "cifar")


def look_alikes(options: argparse.Namespace, folder: Path) -> None:
    """100 different pictures of each kind, and halved copies of 20 of them."""
    rng = np.random.default_rng(100)
    for kind, draw in LOOK_ALIKES.items():
        (folder / kind).mkdir(parents=True)
        for number in range(100):
            image = draw(rng)
            image.save(folder / kind / f"{number}.jpg", quality=90)
            if number < 20:
                halved(image, rng).save(folder / kind / f"{number}.half.jpg", quality=90)
    pairs = pairs_of(groups_in(folder, options))
    for kind in LOOK_ALIKES:
        own = [pair for pair in pairs if pair[0].startswith(f"{kind}/")]
        right = sum(a.split(".")[0] == b.split(".")[0] for a, b in own)
        print(f"{kind}: {len(own) - right} wrong pairs; {right} of 20 halved copies found")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--descriptor", default="classic", help="it sets the size at which pictures are decoded"
    )
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("copies")
    command.add_argument("data", type=Path)
    command.add_argument(
        "--one-edit", action="store_true", help="one copy of each picture, in place of seven"
    )
    command.add_argument(
        "--cifar", type=Path, metavar="SHEETS", help="add CIFAR-10; draw pairs in this folder"
    )
    command.add_argument(
        "--offset", type=int, default=0, choices=range(5), help="1 and 3 were used for tuning"
    )
    command.set_defaults(run=copies)
    commands.add_parser("look-alikes").set_defaults(run=look_alikes)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.run(options, Path(folder, "pictures"))


if __name__ == "__main__":
    main()
