"""Check what reaches the engine, and then measure each case in turn."""

import argparse
import logging
import os
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, chdir
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).parent.parent))

import trainer
from checking import awkward_prompts, compare, engine_inputs
from servers import CACHES_OFF, start_gym, start_vllm

import images
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.upkeep import clear
from results import print_table

SETS = {"PNG photos": images.png_photos, "JPEG photos": images.jpeg_photos, "Charts": images.charts}
RUN = ["--cache-dir", "cache", "--send", "reference"]
PROCESSES = ("trainer", "agent", "model", "verifier", "vLLM")
LARGE = 256


class Case(NamedTuple):
    prepare: object
    servers: str
    baseline: str = "Baseline"
    in_rows: object = str
    """Makes what a dataset's row holds of an image's path."""


def cases(tokens):
    recipe = partial(trainer.ours, send="reference")
    holding_urls = "Data URLs in rows, stock", trainer.as_data_url
    return {
        "Baseline": Case(trainer.baseline, "stock"),
        "Without references": Case(trainer.ours, "routed"),
        "The recipe": Case(recipe, "routed"),
        "The recipe without --route": Case(recipe, "unrouted"),
        "Data URLs in rows, stock": Case(trainer.baseline_on_data_urls, "stock", *holding_urls),
        "Data URLs in rows, the recipe": Case(recipe, "routed", *holding_urls),
        "Text only": Case(partial(trainer.text_only, tokens=tokens), "stock"),
    }


def start(stack, replicas, flags):
    """Each set of servers, with its agent first."""
    stock = [start_vllm(stack, None, *flags) for _ in range(replicas)]
    patched = [start_vllm(stack, RUN, *flags) for _ in range(replicas)]
    sets = {
        "stock": start_gym(stack, None, stock) + stock,
        "routed": start_gym(stack, [*RUN, "--route", "prompt"], patched) + patched,
        "unrouted": start_gym(stack, RUN, patched) + patched,
        "refusing": start_gym(stack, RUN, stock) + stock,
    }
    for servers in sets.values():
        for server in servers:
            server.wait_until_ready()
    return sets


def sent(agent, contents, generations):
    return engine_inputs(lambda: trainer.send(agent, contents, generations, max_tokens=5))


def check(sets, paths):
    """Every case must give the engine its baseline's token ids and tensors, on a hit too."""
    prompts, found = awkward_prompts(*(paths[name][-1] for name in SETS)), {}
    checked = cases(0)
    checked["A vLLM that refuses references"] = checked["The recipe"]._replace(servers="refusing")
    for name, case in checked.items():
        if name != "Text only":
            contents = case.prepare([list(map(case.in_rows, each)) for each in prompts])
            found[name] = sent(sets[case.servers][0], contents, 4)
            compare(name, found[name], found[case.baseline], len(prompts))
    # What the trainer makes of data URLs, sent as plain PNGs, must give the engine the same again.
    pictures, urls = [], [list(map(trainer.as_data_url, each)) for each in prompts]
    trainer.ours(urls, pictures)
    for number, picture in enumerate(pictures):
        picture.save(f"seen {number}.png")
    files = (f"seen {number}.png" for number in range(len(pictures)))
    contents = trainer.baseline([[next(files) for _ in each] for each in prompts])
    expected = found["Data URLs in rows, stock"]
    compare("The trainer", sent(sets["stock"][0], contents, 4), expected, len(prompts))


def step(case, servers, paths, shuffled=False):
    """CPU milliseconds a rollout by process, the wall time, and the sum of the peaks of memory."""

    def cpu():
        seconds = Counter(trainer=time.process_time())
        for server in servers:
            seconds[server.name] += server.cpu_seconds()
        return seconds

    # Every image is to be a miss, as in a first epoch.
    clear(Directory(os.path.abspath("cache")), spare_in_use=False)
    prompts = [[case.in_rows(path)] for path in paths]
    processes = [Path("/proc/self"), *(Path(f"/proc/{each.process.pid}") for each in servers)]
    for process in processes:
        (process / "clear_refs").write_text("5")
    before, started = cpu(), time.perf_counter()
    got = engine_inputs(lambda: trainer.send(servers[0], case.prepare(prompts), shuffled=shuffled))
    wall, after = time.perf_counter() - started, cpu()
    peaks = ((each / "status").read_text().partition("VmHWM:")[2].split()[0] for each in processes)
    rollouts = len(paths) * trainer.GENERATIONS
    spent = {name: 1000 * (after[name] - before[name]) / rollouts for name in PROCESSES}
    servers_spent = sum(spent.values()) - spent["trainer"]
    totals = {"servers": servers_spent, "all": sum(spent.values())}
    reach = len({(each["prompt"], each["replica"]) for each in got}) / len(paths)
    return spent | totals | {"reach": reach, "wall": wall, "GiB": sum(map(int, peaks)) / (1 << 20)}


def tokens_of(sets, path):
    [with_image] = sent(sets["stock"][0], trainer.baseline([[path]]), 1)
    [without] = sent(sets["stock"][0], trainer.text_only([[path]], 0), 1)
    return with_image["tokens"] - without["tokens"]


def measure(sets, paths, options):
    """Each case's steps. No patched server meets an image twice, and the cases take turns."""
    chosen = cases(tokens_of(sets, paths[-1]))
    samples, unused = defaultdict(list), {name: iter(paths) for name in sets}
    unused["unrouted"] = unused["routed"]  # they have the same replicas
    for _ in range(options.repeats):
        for name, case in chosen.items():
            if name not in options.skip:
                batch = [next(unused[case.servers]) for _ in range(options.prompts)]
                samples[name].append(step(case, sets[case.servers], batch))
    return samples


def large_steps(sets, paths, options):
    """Small and large steps in turn. Text shows what the size of a step costs without images."""
    chosen, unused = cases(tokens_of(sets, paths[-1])), iter(paths)
    for number in range(options.large):
        small, large, small_text, large_text = (
            step(chosen[name], sets[chosen[name].servers], list(islice(source, size)), True)
            for name, source in (("The recipe", unused), ("Text only", paths))
            for size in (options.prompts, LARGE)
        )
        spent = (f"{each['all']:.1f}" for each in (small, large, small_text, large_text))
        yield [f"Round {number + 1}", *spent, f"{large['GiB']:.1f}"]


def report(title, samples):
    def median(name, key):
        return statistics.median(each[key] for each in samples[name])

    def row(name):
        totals = [each["all"] for each in samples[name]]
        baseline = cases(0)[name].baseline
        return [
            name,
            *(f"{median(name, key):.1f}" for key in (*PROCESSES, "all")),
            f"{min(totals):.1f}-{max(totals):.1f}",
            f"{median(baseline, 'all') / median(name, 'all'):.1f}x",
            f"{median(name, 'servers') / median('Text only', 'servers'):.2f}",
            *(f"{median(name, key):.1f}" for key in ("reach", "wall", "GiB")),
        ]

    totals = "All", "Spread", "Less than its baseline", "Servers over text"
    others = "Replicas a prompt", "Wall, s", "Peak, GiB"
    print_table((title, *PROCESSES, *totals, *others), map(row, list(samples)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=8, help="in a step")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--replicas", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--sets", nargs="*", choices=SETS, default=SETS)
    parser.add_argument("--skip", nargs="+", default=[], metavar="CASE")
    parser.add_argument("--vllm-defaults", action="store_true", help="leave vLLM's caches on")
    parser.add_argument("--large", type=int, default=3, help="steps of 256 JPEGs, in random order")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("DATAURL_CACHE_")]:
        del os.environ[name]
    os.environ["DATAURL_CACHE_DIR"] = "cache"
    logging.getLogger("dataurl_cache").setLevel(logging.ERROR)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with tempfile.TemporaryDirectory(prefix="dataurl-cache-benchmark-") as work, chdir(work):
        count = 4 * options.prompts * options.repeats  # four cases use the patched replicas
        counts = {name: 1 + count * (name in options.sets) for name in SETS}
        counts["JPEG photos"] += (options.prompts + LARGE) * options.large
        paths = {name: make(Path(work, name), counts[name]) for name, make in SETS.items()}
        for replicas in options.replicas:
            with ExitStack() as stack:
                sets = start(stack, replicas, () if options.vllm_defaults else CACHES_OFF)
                if not options.vllm_defaults:  # under which the engine is sent each image only once
                    check(sets, paths)
                    print(f"\nWith {replicas} replicas, the engine's inputs are as stock.")
                for servers in 2 * [*sets.values()]:  # to import, and show the router a step's size
                    trainer.send(servers[0], trainer.text_only(range(options.prompts), 1000))
                for name in options.sets:
                    samples = measure(sets, paths[name], options)
                    report(f"{name}, {replicas} replicas: CPU ms a rollout", samples)
                if options.large and replicas == options.replicas[0]:
                    sizes = "Small step", "Large step", "Small, text", "Large, text", "Peak, GiB"
                    unused = paths["JPEG photos"][count * ("JPEG photos" in options.sets) :]
                    print_table(("CPU ms a rollout", *sizes), large_steps(sets, unused, options))


main()
