"""Plain references and small tools that many tests share."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

COMMAND = [sys.executable, "-m", "twindex"]


def twindex_command(*arguments, status=0, **options):
    """Run the real command, and check its exit status and that it printed no traceback."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def twindex_json(*arguments, **options):
    return json.loads(twindex_command(*arguments, **options).stdout)


def clustered(rows, width=24, seed=0, clusters=30):
    """float32 rows around centres that do not depend on the seed."""
    centres = np.random.default_rng(1234).normal(size=(clusters, width))
    rng = np.random.default_rng(seed)
    return (centres[rng.integers(clusters, size=rows)] + 0.6 * rng.normal(size=(rows, width))).astype(
        np.float32
    )


def saved(path, array):
    np.save(path, array)
    return path


def brute_force(items, queries, k, cosine=False):
    """Distances and rows, ties to the lower row, in extended precision where the machine has it."""
    items, queries = items.astype(np.longdouble), queries.astype(np.longdouble)
    if cosine:
        items, queries = (rows / np.sqrt((rows**2).sum(axis=1, keepdims=True)) for rows in (items, queries))
    squares = np.array([((items - query) ** 2).sum(axis=1) for query in queries])
    distances = squares / 2 if cosine else np.sqrt(squares)
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1).astype(np.float64), rows


def recall_of(found, true):
    return float(
        np.mean([len(set(a) & set(b)) / len(b) for a, b in zip(found.tolist(), true.tolist(), strict=True)])
    )


def noise_picture(path, seed, side=24):
    """A small picture unlike that of any other seed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR).save(path, "PNG")
    return path


def contents(folder):
    """Every file below a folder, with its bytes."""
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
