"""What `twindex duplicates` finds beside imagehash's pHash, what it wrongly joins, and how it scales.

    python -m benchmarks.duplicates copies DATA [--one-edit] [--cifar SHEETS] [--offset N]
    python -m benchmarks.duplicates look-alikes
    python -m benchmarks.duplicates scale DATA [--items N]

DATA holds `corel1k/<class>/<number>.jpg` and `cifar10.tar.gz`. Files are made in a temporary folder.
"""

import argparse
import resource
import shutil
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image, ImageDraw

import twindex
from benchmarks.copies import EDITS, LOOK_ALIKES, halved
from twindex.api.building import open_workers
from twindex.cluster.local import local_cluster
from twindex.stages.duplicates import Group, find_duplicates
from twindex.store.columns import Columns
from twindex.store.files import Files, open_files
from twindex.store.manifest import Intake
from twindex.store.records import TEXT, Layout
from twindex.store.versions import manifest_path
from twindex.store.writing import seal_group, stored, write_shard

PRECISION = 0.99
SHARD = 8192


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


def groups_in(folder: Path, workers: int) -> list[Group]:
    index = folder.with_suffix(".twx")
    with local_cluster(workers) as cluster:
        twindex.build(folder, index, hasher="lsh", client=cluster.client)
        return twindex.duplicates(index, client=cluster.client)


def copies(options: argparse.Namespace, folder: Path) -> None:
    plant_copies(options.data / "corel1k", folder, options.offset, options.one_edit)
    keys = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.jpg"))
    if options.cifar:
        with tarfile.open(options.data / "cifar10.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    groups = groups_in(folder, options.workers)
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
    pairs = pairs_of(groups_in(folder, options.workers))
    for kind in LOOK_ALIKES:
        own = [pair for pair in pairs if pair[0].startswith(f"{kind}/")]
        right = sum(a.split(".")[0] == b.split(".")[0] for a, b in own)
        print(f"{kind}: {len(own) - right} wrong pairs; {right} of 20 halved copies found")


def synthetic_signatures(archive: Path, items: int) -> Iterator[np.ndarray]:
    """Shards of CIFAR-10 in grey, mirrored, turned and inverted, which makes up to 960,000 natural pictures.

    The last shard in every 24 is noisy copies instead: half of the shard before it, and half of one picture.
    """
    with tarfile.open(archive, "r|gz") as members:
        files = (members.extractfile(member) for member in members if member.isfile())
        grey = np.array([np.asarray(Image.open(file).convert("L")) for file in files])
    forms = [
        np.rot90(mirrored, turns, (1, 2))
        for levels in (grey, 255 - grey)
        for mirrored in (levels, levels[:, :, ::-1])
        for turns in range(4)
    ]
    rng, used, shard = np.random.default_rng(0), 0, grey[:SHARD]
    for number, start in enumerate(range(0, items, SHARD)):
        if number % 24 == 23 or used + SHARD > len(forms) * len(grey):
            shard = np.where((np.arange(SHARD) % 2 == 0)[:, None, None], shard, grey[30_000])
            shard = (shard + rng.normal(0, 2, shard.shape)).clip(0, 255).astype(np.uint8)
        else:
            shard = np.array([forms[at // len(grey)][at % len(grey)] for at in range(used, used + SHARD)])
            used += SHARD
        yield shard[: items - start]


def synthetic_snapshot(files: Files, archive: Path, items: int) -> SimpleNamespace:
    """As much of a version as the search for duplicates reads."""
    shapes = {
        "keys": ((), TEXT),
        "links": ((), "bool"),
        "sizes": ((2,), "uint32"),
        "hashes": ((16,), "uint8"),
        "signatures": ((32, 32), "uint8"),
    }
    layouts = {
        name: Layout.plan(f"items/{name}", (items, *shape), kind, SHARD)
        for name, (shape, kind) in shapes.items()
    }
    sums, rng = {name: {} for name in shapes}, np.random.default_rng(0)
    for shard, some in enumerate(synthetic_signatures(archive, items)):
        values = {
            "keys": [f"{shard}/{number}.jpg" for number in range(len(some))],
            "links": np.zeros(len(some), bool),
            "sizes": rng.integers(200, 2000, (len(some), 2)),
            "hashes": rng.integers(256, size=(len(some), 16)),
            "signatures": some,
        }
        for name, layout in layouts.items():
            sums[name][shard] = write_shard(files, layout, shard, values[name])
    segments = [
        Intake(items=seal_group(files, "items", {name: stored(layouts[name], sums[name]) for name in shapes}))
    ]
    files.create(manifest_path(1), b"{}")
    manifest = SimpleNamespace(version=1, descriptor=True, segments=segments)
    return SimpleNamespace(files=files, manifest=manifest, columns=Columns(files, segments))


def usage() -> tuple[float, float]:
    """This process's CPU seconds, and its peak memory in MB."""
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def scale(options: argparse.Namespace, folder: Path) -> None:
    with ProcessPoolExecutor(1) as pool:  # or making the data would set this process's peak memory
        archive = options.data / "cifar10.tar.gz"
        snapshot = pool.submit(synthetic_snapshot, open_files(folder), archive, options.items).result()
    with local_cluster(options.workers) as cluster:
        before, start = [usage(), *cluster.client.run(usage).values()], time.perf_counter()
        with open_workers(client=cluster.client) as workers:
            groups = find_duplicates(workers, snapshot, None)
        seconds, after = time.perf_counter() - start, [usage(), *cluster.client.run(usage).values()]
    print(f"{options.items:,} items: {len(groups):,} groups, the largest of {len(groups[0].keys):,}")
    cpu = sum(new[0] - old[0] for old, new in zip(before, after, strict=True))
    print(f"{seconds:.1f} s, {cpu:.1f} s of CPU; peak MB, driver first: {[round(peak) for _, peak in after]}")
    print(", ".join(f"{name} {stage.seconds:.1f} s" for name, stage in workers.stages.items()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workers", type=int, default=2)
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
    command = commands.add_parser("scale")
    command.add_argument("data", type=Path)
    command.add_argument("--items", type=int, default=1_000_000)
    command.set_defaults(run=scale)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.run(options, Path(folder, "pictures"))


if __name__ == "__main__":
    main()
