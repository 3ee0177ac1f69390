"""Check what reaches the engine, and then measure each case in turn."""

import argparse
import json
import logging
import os
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

sys.path.append(str(Path(__file__).parent.parent))

import trainer
from servers import start_gym, start_vllm

import images
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.upkeep import clear
from results import print_table

SETS = {"PNG photos": images.png_photos, "JPEG photos": images.jpeg_photos, "Charts": images.charts}
RUN = ["--cache-dir", "cache", "--send", "reference"]
PROCESSES = ("trainer", "agent", "model", "verifier", "vLLM")


class Case(NamedTuple):
    prepare: object
    servers: str


def cases(tokens):
    inline, references = trainer.ours, partial(trainer.ours, send="reference")
    return {
        "Baseline": Case(trainer.baseline, "stock"),
        "Data URLs": Case(inline, "stock"),
        "References": Case(references, "stock"),
        "Data URLs, plugin": Case(inline, "plugin"),
        "References, plugin": Case(references, "plugin"),
        "References, plugin, routed": Case(references, "routed"),
        "Text only": Case(partial(trainer.text_only, tokens=tokens), "stock"),
    }


def start(stack, replicas, python):
    """Each set of servers, with its agent first."""
    allowed = "--allowed-local-media-path", os.path.abspath("cache/v1/images")
    os.makedirs(allowed[1], exist_ok=True)
    stock = [start_vllm(stack, python, None, *allowed) for _ in range(replicas)]
    patched = [start_vllm(stack, python, RUN) for _ in range(replicas)]
    sets = {
        "stock": start_gym(stack, None, stock) + stock,
        "plugin": start_gym(stack, RUN, patched) + patched,
        "routed": start_gym(stack, [*RUN, "--route", "prompt"], patched) + patched,
    }
    for servers in sets.values():
        for server in servers:
            server.wait_until_ready()
    return sets


def engine_inputs(agent, contents, generations, max_tokens=5):
    Path("engine-inputs").write_text("")
    trainer.send(agent, contents, generations, max_tokens)
    return [json.loads(line) for line in Path("engine-inputs").read_text().splitlines()]


def check(sets, paths):
    """Every case must give the engine the baseline's token ids and tensors, on a hit too."""
    png, jpeg, chart = (paths[name][-1] for name in SETS)
    with Image.open(jpeg) as photo, Image.open(chart) as drawing:
        (exif := Image.Exif())[0x0112] = 6
        photo.crop((0, 0, 900, 600)).save("turned.jpg", exif=exif)
        drawing.putalpha(photo.convert("L").resize(drawing.size))
        drawing.save("alpha.png")
    prompts = [
        [png],
        [jpeg],
        [chart],
        ["turned.jpg"],
        ["alpha.png"],
        [jpeg, chart, png],
        [png, png],
    ]
    expected = None
    for name, (prepare, servers) in cases(0).items():
        if name != "Text only":
            found = engine_inputs(sets[servers][0], prepare(prompts), 8)
            digests = Counter(each["digest"] for each in found)
            hashes = [(each["replica"], one) for each in found for one in each["hashes"]]
            expected = expected or digests
            if digests != expected or len(digests) != len(prompts):
                sys.exit(f"{name}: the engine got other inputs than from the baseline")
            if len(set(hashes)) != len(hashes):
                sys.exit(f"{name}: requests share an image's hash, which stock vLLM's do not")


def step(case, servers, paths):
    """CPU milliseconds a rollout by process, the wall time, and the sum of the peaks of memory."""

    def cpu():
        seconds = Counter(trainer=time.process_time())
        for server in servers:
            seconds[server.name] += server.cpu_seconds()
        return seconds

    clear(Directory(os.path.abspath("cache")))  # so that every image is a miss, as in a first epoch
    time.sleep(2.1)  # the trainer's update, by which Gym's router tells one step from the next
    processes = [Path("/proc/self"), *(Path(f"/proc/{each.process.pid}") for each in servers)]
    for process in processes:
        (process / "clear_refs").write_text("5")
    before, started = cpu(), time.perf_counter()
    trainer.send(servers[0], case.prepare([[path] for path in paths]))
    wall, after = time.perf_counter() - started, cpu()
    peaks = ((each / "status").read_text().partition("VmHWM:")[2].split()[0] for each in processes)
    rollouts = len(paths) * trainer.GENERATIONS
    spent = {name: 1000 * (after[name] - before[name]) / rollouts for name in PROCESSES}
    servers_spent = sum(spent.values()) - spent["trainer"]
    totals = {"servers": servers_spent, "all": sum(spent.values())}
    return spent | totals | {"wall": wall, "GiB": sum(map(int, peaks)) / (1 << 20)}


def measure(sets, paths, options):
    """Each case's medians. No server meets an image twice, and the cases take turns."""
    probe = [[paths[-1]]]
    [with_image] = engine_inputs(sets["stock"][0], trainer.baseline(probe), 1)
    [without] = engine_inputs(sets["stock"][0], trainer.text_only(probe, 0), 1)
    chosen = cases(with_image["tokens"] - without["tokens"])
    chosen = {name: case for name, case in chosen.items() if name not in options.skip}
    samples, unused = defaultdict(list), iter(paths)
    for _ in range(options.repeats):
        for name, case in chosen.items():
            is_stock = case.servers == "stock"
            batch = [path for _, path in zip(range(options.prompts), paths if is_stock else unused)]  # noqa: B905
            samples[name].append(step(case, sets[case.servers], batch))
    return {
        name: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for name, runs in samples.items()
    }


def report(title, results):
    def row(name, result):
        return [
            name,
            *(f"{result[key]:.1f}" for key in (*PROCESSES, "all")),
            f"{results.get('Baseline', result)['all'] / result['all']:.1f}x",
            f"{result['servers'] / results['Text only']['servers']:.2f}",
            f"{result['wall']:.1f}",
            f"{result['GiB']:.1f}",
        ]

    totals = "All", "Less than the baseline", "Servers over text", "Wall, s", "Peak, GiB"
    print_table((title, *PROCESSES, *totals), (row(*each) for each in results.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=8, help="in a step")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--replicas", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--sets", nargs="*", choices=SETS, default=SETS)
    parser.add_argument("--skip", nargs="+", default=[], metavar="CASE")
    parser.add_argument("--vllm-python", default=sys.executable, help="that of another vLLM's venv")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("DATAURL_CACHE_")]:
        del os.environ[name]
    logging.getLogger("dataurl_cache").setLevel(logging.ERROR)

    with tempfile.TemporaryDirectory(prefix="dataurl-cache-benchmark-") as work, chdir(work):
        count = 3 * options.prompts * options.repeats  # three cases use the plugin
        paths = {
            name: make(Path(work, name), 1 + count * (name in options.sets))
            for name, make in SETS.items()
        }
        for replicas in options.replicas:
            with ExitStack() as stack:
                sets = start(stack, replicas, options.vllm_python)
                check(sets, paths)
                print(f"\nWith {replicas} replicas, the engine's inputs are as stock in each case.")
                for servers in sets.values():  # a first step, which pays for imports
                    trainer.send(servers[0], trainer.text_only(range(options.prompts), 1000))
                for name in options.sets:
                    title = f"{name}, {replicas} replicas: CPU ms a rollout"
                    report(title, measure(sets, paths[name], options))


main()
