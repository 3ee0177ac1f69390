"""Measure the encoder alone, against its peers and in harder places. Linux only."""

import argparse
import logging
import os
import platform
import re
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import PIL

sys.path.append(str(Path(__file__).parent.parent))  # for the tests' web server

import images
import scale
import scenarios
from race import STORES, race, settle
from results import draw_chart, print_races, print_speeds, print_table


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="dataurl-cache-benchmark-") as folder:
        yield Path(folder)


def scenario_rows(sets, races, repeats):
    photos, times = sets["PNG photos"], races["PNG photos"]
    with scratch() as work:
        step = 2 * times["cold, diskcache"].seconds * len(photos) / 8
        share = scenarios.prefetch_wait(photos, work, step) / times["baseline"].seconds
        yield "Wait with `prefetch` in a first epoch, of the baseline's", f"{share:.1%}"
        yield "Scaling to JPEG, over Pillow", f"{scenarios.scaling_speedup(work):.1f}x"
        yield "`warm` on tiny images", f"{scenarios.warm_rate(work, 20_000):,.0f} a second"
        baseline, ours = (peak >> 20 for peak in scenarios.peak_memory(work))
        yield "Peak memory, 12-megapixel JPEGs", f"{ours:,} MiB (baseline: {baseline:,})"
    remote = scenarios.remote_speedup(sets["Small JPEGs"][:64])
    yield "Remote batch, over one at a time", f"{remote:.1f}x"
    for entries in (1000, 100_000):
        with scratch() as work:
            ratio, miss, hit = scenarios.on_slow_mount(photos, work, entries, repeats)
        operations = f"{miss:.0f} operations a miss, {hit:.0f} a hit"
        yield f"Cold on FUSE over local, {entries:,} entries", f"{ratio:.2f}x; {operations}"


def at_scale(store, repeats):
    with scratch() as work:
        paths = scale.fill(work, store)
        hit = f"{scale.hit_slowdown(paths, work, repeats):.2f}x"
        return [
            hit,
            *(f"{scale.seconds_of(subcommand, work):.1f} s" for subcommand in scale.SUBCOMMANDS),
        ]


def gil_shares(paths):
    with scratch() as work:
        return [f"{share:.0%}" for share in scenarios.gil_shares(paths, work)]


def main():
    parser = argparse.ArgumentParser(prog="python tests/benchmark", description=__doc__)
    parser.add_argument("folders", nargs="*", help="folders of your own images to race too")
    parser.add_argument("--images", type=int, default=64, help="photos in a batch, 8 or more")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="few images, and no scenarios")
    parser.add_argument("--races-only", action="store_true", help="skip the scenarios")
    parser.add_argument("--scale", action="store_true", help="also fill stores with a million")
    parser.add_argument("--chart", metavar="PNG", help="where to save a chart")
    options = parser.parse_args()
    if options.quick:
        options.images, options.repeats, options.races_only = 16, 1, True
    for name in [name for name in os.environ if name.startswith("DATAURL_CACHE_")]:
        del os.environ[name]
    logging.getLogger("dataurl_cache").setLevel(logging.ERROR)

    sets = {folder: images.in_folder(folder, options.images) for folder in options.folders}
    if not all(sets.values()):
        parser.error("a folder holds no images")
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}; "
        f"Python {platform.python_version()}, Pillow {PIL.__version__}"
    )
    with scratch() as folder:
        ours = [name for name in images.SETS if not (options.quick and "profiles" in name)]
        sets = {name: images.SETS[name](folder / name, options.images) for name in ours} | sets
        settle()
        races = {}
        for name, paths in sets.items():
            with scratch() as work:
                races[name] = race(paths, work, options.repeats)
        print_speeds(races)
        print_races(races)
        if options.chart:
            draw_chart(races, options.chart)
        cases = "cold", "disk hits", "plain files"
        shares = zip(cases, *map(gil_shares, sets.values()), strict=True)
        print_table(("Time holding the GIL", *sets), shares)
        if not options.races_only:
            print_table(("Case", "Measured"), scenario_rows(sets, races, options.repeats))
    if options.scale:
        cases = (
            "A hit, over one among 10,000",
            *(f"`{subcommand}`" for subcommand in scale.SUBCOMMANDS),
        )
        columns = (at_scale(store, options.repeats) for store in STORES)
        print_table(("Among 1,000,000 sources", *STORES), zip(cases, *columns, strict=True))


if __name__ == "__main__":
    main()
