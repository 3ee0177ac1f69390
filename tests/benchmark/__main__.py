"""Race dataurl-cache against its peers, and hold it to its targets. Linux only."""

import argparse
import logging
import os
import platform
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

import PIL

import datasets
import scenarios
from race import STORES, race, settle
from results import draw_chart, print_races, print_table, race_targets, target


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="dataurl-cache-benchmark-") as folder:
        yield Path(folder)


def scenario_targets(sets, races, repeats):
    photos, times = sets["PNG photos"], races["PNG photos"]
    with scratch() as work:
        step = 2 * times["cold, diskcache"].seconds * len(photos) / 8
        share = scenarios.prefetch_wait(photos, work, step) / times["baseline"].seconds
        yield target("Wait with `prefetch`, first epoch", 100 * share, "%", most=2)
        baseline, ours = (peak >> 20 for peak in scenarios.peak_memory(work))
        yield target("Peak memory, 12-megapixel JPEGs", ours, " MiB", most=baseline + 256)
    for entries in (1000, 100_000):
        with scratch() as work:
            slow = scenarios.on_slow_mount(photos, work, entries, repeats)
        print(f"FUSE, {entries:,} entries: {slow}")
        yield target(f"Cold on FUSE over local, {entries:,} entries", slow[0], "x", most=2)
    for store in STORES:
        with scratch() as work:
            few, many = scenarios.hits_at_scale(work, store, repeats)
        yield target(f"A hit among 1,000,000 over 10,000, `{store}`", many / few, "x", most=1.5)


def gil_shares(paths):
    with scratch() as work:
        return [f"{scenarios.gil_share(paths, work):.0%}" for _ in ("cold", "disk hits")]


def main():
    parser = argparse.ArgumentParser(prog="python tests/benchmark", description=__doc__)
    parser.add_argument("folders", nargs="*", help="folders of your own images to race too")
    parser.add_argument("--images", type=int, default=64, help="photos in a batch, 8 or more")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--races-only", action="store_true", help="skip the slow scenarios")
    parser.add_argument("--chart", metavar="PNG", help="where to save a chart")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("DATAURL_CACHE_")]:
        del os.environ[name]
    logging.getLogger("dataurl_cache").setLevel(logging.ERROR)

    sets = {folder: datasets.in_folder(folder, options.images) for folder in options.folders}
    if not all(sets.values()):
        parser.error("a folder holds no images")
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}; "
        f"Python {platform.python_version()}, Pillow {PIL.__version__}"
    )
    with scratch() as images:
        sets = {n: make(images / n, options.images) for n, make in datasets.SETS.items()} | sets
        settle()
        races = {}
        for name, paths in sets.items():
            with scratch() as work:
                races[name] = race(paths, work, options.repeats)
        print_races(races)
        if options.chart:
            draw_chart(races, options.chart)
        shares = zip(("cold", "disk hits"), *map(gil_shares, sets.values()), strict=True)
        print_table(("Time holding the GIL", *sets), shares)
        targets = list(race_targets(races))
        if not options.races_only:
            targets += scenario_targets(sets, races, options.repeats)
        print_table(("Case", "Measured", "Target", "Met"), targets)


if __name__ == "__main__":
    main()
