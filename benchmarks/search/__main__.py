"""Search recall and speed, beside other libraries. Prints Markdown tables, and keeps everything in OUT.

It needs TWINDEX_DATA, the peers in benchmarks/search/requirements.txt, and an otherwise idle machine.
Data sets and the peers' indexes are made once. The tables include the parts that earlier runs measured.
"""

import argparse
import json
import os
import sys
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from benchmarks.search import filters, recalls, speed
from benchmarks.search.catalogue import FILTERED, LARGE, Catalogue
from benchmarks.search.datasets import FILTERS
from benchmarks.search.own import Builder
from benchmarks.search.peers import FORMS, SELECTOR_FORMS
from benchmarks.search.sweeps import is_built, sweeps

PARTS = (*LARGE, *(f"{name}-filters" for name in FILTERED), *recalls.CASES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS, help="with no part, only print")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out/search"))
    parser.add_argument(
        "--million",
        type=Path,
        default=Path("benchmarks/out/million"),
        help="where the million JPEGs are kept",
    )
    parser.add_argument("--against", type=Path, help="the `pipeline` folder of another release, to time too")
    parser.add_argument(
        "--prepare", action="store_true", help="only make what is kept; no idle machine needed"
    )
    parser.add_argument(
        "--built-only", action="store_true", help="leave out the forms that are not built yet"
    )
    parser.add_argument("--reuse", action="store_true", help="keep twindex's indexes of the last run")
    parser.add_argument("--rounds", type=int, default=3, help="of timing, of which the best counts")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.against and not (options.against / "twindex").is_dir():
        parser.error(f"--against: {options.against} holds no `twindex` package")
    if missing := sorted({form.module for form in FORMS["wide"] if not find_spec(form.module)}):
        parser.error(
            f"{', '.join(missing)} not found; run `pip install -r benchmarks/search/requirements.txt`"
        )

    # The contenders' processes inherit this.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"))
    catalogue = Catalogue(options.out.resolve(), options.million.resolve())
    if options.built_only:
        for forms in (FORMS, SELECTOR_FORMS):
            for name in forms:
                forms[name] = tuple(form for form in forms[name] if is_built(form, catalogue[name]))
    with ExitStack() as stack:
        builders = {speed.OWN: stack.enter_context(Builder(reuse=options.reuse))}
        if options.against:
            builders[speed.OTHER_RELEASE] = stack.enter_context(Builder(options.against.resolve()))
        for part in (part for part in PARTS if part in options.only):
            start = time.perf_counter()
            if options.prepare:
                prepare(part, catalogue, builders.get(speed.OTHER_RELEASE))
            else:
                result = measure(part, catalogue, builders, options.rounds)
                (catalogue.out / f"{part}.json").write_text(json.dumps(result, indent=1))
            print(f"{part} took {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
    report(catalogue.out)


def prepare(part: str, catalogue: Catalogue, other_release: Builder | None) -> None:
    """Make all that later runs reuse: the data, its true neighbours, the others' indexes and their sweeps."""
    if part in recalls.CASES:
        for case in recalls.CASES[part]:
            catalogue[case.dataset].neighbours(case.queries)
        return
    name = part.removesuffix("-filters")
    forms, among = (FORMS[name], (None,)) if part == name else (SELECTOR_FORMS[name], FILTERS)
    for form in forms:
        sweeps(form, catalogue[name], among)
    if other_release and part == name:
        other_release.index(catalogue[name])


def measure(part: str, catalogue: Catalogue, builders: dict[str, Builder], rounds: int) -> dict:
    own = builders[speed.OWN]
    prepare(part, catalogue, builders.get(speed.OTHER_RELEASE))
    if part in recalls.CASES:
        results = {}
        for case in recalls.CASES[part]:
            dataset = catalogue[case.dataset]
            results[case.title] = recalls.measure(dataset, own.index(dataset, case.first_rows), case)
        return results

    name = part.removesuffix("-filters")
    dataset, built = catalogue[name], {}
    for release in builders if part == name else [speed.OWN]:
        built[release] = builders[release].index(dataset)
        builders[release].stop_cluster()
    if part == name:
        return speed.measure(dataset, built, FORMS[name], rounds)
    return filters.measure(dataset, built[speed.OWN], SELECTOR_FORMS[name], rounds)


def report(out: Path) -> None:
    results = {
        part: json.loads(path.read_text()) for part in PARTS if (path := out / f"{part}.json").exists()
    }
    if cases := results.get("ordinary", {}) | results.get("hard", {}):
        print("## Recall\n")
        recalls.report(cases)
    for part in (part for part in results if part not in recalls.CASES):
        print(f"## {part}\n")
        (speed if part in LARGE else filters).report(results[part])
    if timed := {name: results[name] for name in LARGE if name in results}:
        speed.plot(timed, out / "search-speed.png")


if __name__ == "__main__":
    main()
