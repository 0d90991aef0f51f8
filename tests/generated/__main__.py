"""Checks generated scenarios, and prints a small one for each kind of fault that it finds.

make test-generated COUNT=10000 FIRST=0
"""

import argparse
import os
import sys
import tomllib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import chain
from pathlib import Path

from generated.checks import CHECKS, REFUSED, examine, examine_apart
from generated.scenarios import generate
from generated.shrink import shrink, to_toml

MOST_REFUSED = 0.05
SEEDS_LISTED = 12


def examine_seeds(seeds):
    faults = []
    for seed, found in zip(seeds, examine_apart(list(map(generate, seeds))), strict=True):
        for kind, seen in found.items():
            print(f"seed {seed}: {kind}: {seen.splitlines()[-1][:200]}", flush=True)
            faults.append((kind, seed))
    return faults


def smallest(kind, seed):
    """A comment that says what is wrong, and the scenario."""
    name = kind.partition("/")[0]
    checks = {name: CHECKS[name]} if name in CHECKS else CHECKS
    seen = []

    def first_failing(documents):
        with closing(examine_apart(documents, checks)) as outcomes:
            for index, found in enumerate(outcomes):
                if kind in found:
                    seen.append(found[kind])
                    return index
        return None

    document = generate(seed)
    first_failing([document])
    document = shrink(document, first_failing)
    comment = f"{kind}, shrunk from seed {seed}: {seen[-1] if seen else 'it did not recur'}"
    return "".join(f"# {line}\n" for line in comment.splitlines()) + to_toml(document)


def survey(seeds, pool, jobs):
    """The seeds of each kind of fault."""
    kinds = defaultdict(list)
    shares = pool.map(examine_seeds, [seeds[job::jobs] for job in range(jobs)])
    for kind, seed in sorted(chain.from_iterable(shares)):
        kinds[kind].append(seed)
    return kinds


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m generated", description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument("--show", type=int, metavar="SEED", help="only print that scenario")
    parser.add_argument("--file", type=Path, help="only check this scenario")
    options = parser.parse_args(arguments)
    if options.show is not None:
        print(to_toml(generate(options.show)), end="")
        return 0
    if options.file:
        found = examine(tomllib.loads(options.file.read_text(encoding="utf-8")))
        print("\n".join(f"{kind}: {seen}" for kind, seen in found.items()) or "clean")
        return int(bool(found))

    seeds = range(options.first, options.first + options.count)
    with ProcessPoolExecutor(options.jobs) as pool:
        kinds = survey(seeds, pool, options.jobs)
        refused = kinds.pop(REFUSED, [])
        if not options.no_shrink:
            for text in pool.map(smallest, kinds, map(min, kinds.values())):
                print(f"\n{text}", flush=True)
    for kind, found in kinds.items():
        print(f"{len(found):6} {kind}: seeds {' '.join(map(str, found[:SEEDS_LISTED]))}")
    failed = set().union(*kinds.values())
    print(f"{len(seeds)} scenarios from seed {seeds.start}: ", end="")
    print(f"{len(failed)} failed, {len(refused)} refused")
    # A few may be refused by chance. Many would mean that little was checked.
    return int(bool(failed) or len(refused) > max(1, MOST_REFUSED * len(seeds)))


if __name__ == "__main__":
    sys.exit(main())
