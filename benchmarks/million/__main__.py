"""twindex at a million items. Prints Markdown tables, and keeps JSON in OUT.

It needs TWINDEX_DATA, about 12 GB of disk and 8 GB of memory, and a machine that is doing nothing else.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.measuring import command, data_folder, show
from benchmarks.million import data, images
from twindex.cluster.local import default_workers

PARTS = ("hamming", "extraction", "jpegs", "cold", "duplicates")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the last two follow `jpegs`")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out/million"))
    parser.add_argument(
        "--against", type=Path, help="the `pipeline` folder of another release, to compare `jpegs` with"
    )
    options = parser.parse_args()
    folder, out, cores = data_folder(), options.out.resolve(), default_workers()
    out.mkdir(parents=True, exist_ok=True)

    for part in (part for part in PARTS if part in options.only):
        print(f"## {part}\n", flush=True)
        if part in ("hamming", "extraction"):
            extra = [folder, "--descriptors=classic"] if part == "extraction" else [f"--rows={options.items}"]
            subprocess.run([sys.executable, "-m", f"benchmarks.{part}", *extra], check=True)
            continue
        if part == "duplicates":
            found = command("duplicates", out / "jpegs.twx", "--format=json", memory=True)
            result = {
                "Seconds": round(found.seconds, 1),
                "Groups": len(found.printed),
                "Driver, MB": found.driver_bytes // 10**6,
                "Worker, MB": found.worker_bytes // 10**6,
            }
            show(list(result), [list(result.values())])
        else:
            shards, queries = data.jpegs(folder, out, options.items)
            if part == "jpegs" and options.against:
                result = images.against_release(shards, out, cores, options.against.resolve())
            elif part == "jpegs":
                result = images.scaling(shards, out, cores)
            else:
                result = images.cold_search(shards[0], queries, out)
        (out / f"{part}.json").write_text(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
