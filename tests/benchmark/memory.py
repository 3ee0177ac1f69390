"""The memory and the CPU time of whole jobs, plain and under `run`. It needs no torch."""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

import images

MIB = 1 << 20


def shuffled(items, seed=0):
    return random.Random(seed).sample(items, len(items))


def first_rows_of_a_large_dataset():
    """Five questions a photo. The photos are numbered in the order in which they come."""
    rows, numbers = shuffled([*range(15_600)] * 5)[:2500], {}
    return [numbers.setdefault(photo, len(numbers)) for photo in rows]


def grpo_steps(steps, photos):
    return [
        step * photos + each for step in range(steps) for each in shuffled([*range(photos)] * 16)
    ]


def epochs(count, photos):
    return [each for epoch in range(count) for each in shuffled(range(photos), epoch)]


# For each: the size of its photos, their order, and its options.
JOBS = {
    "Supervised, 5 questions a photo": ((800, 600), first_rows_of_a_large_dataset(), "processor"),
    "3,000 JPEGs of 224x224, 4 epochs": ((224, 224), epochs(4, 3000), ""),
    "3,000 JPEGs of 640x480, 4 epochs": ((640, 480), epochs(4, 3000), ""),
    "Each twice, after one look ahead": ((2048, 1536), [150, *sorted([*range(450)] * 2)], ""),
    "2 epochs under `ulimit -v`": ((2048, 1536), epochs(2, 200), "ulimit"),
    "3 GRPO steps of 256 photos x 16": ((1024, 1024), grpo_steps(3, 256), ""),
    "32 processes with a limit of 4 GiB": ((1024, 1024), grpo_steps(1, 32), "crowd"),
}


def job(name, folder):
    _, order, option = JOBS[name]
    if option == "crowd":
        return crowd(order, folder)
    import datasets

    paths = [f"{folder}/{number}.jpg" for number in range(max(order) + 1)]
    rows = datasets.Dataset.from_dict({"image": paths}).cast_column("image", datasets.Image())
    process = str
    if option == "processor":
        from transformers import Qwen2VLImageProcessorPil

        process = Qwen2VLImageProcessorPil()
    if option == "ulimit":
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 1024 * MIB,) * 2)
    for number in order:
        process(rows[number]["image"])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def crowd(order, folder):
    """Returns the most memory that the processes took together."""
    os.environ["SLURM_MEM_PER_NODE"] = "4096"
    (finished, has_finished), children, peak = os.pipe(), [], 0
    for _ in range(32):
        if not (child := os.fork()):
            for number in order:
                Image.open(f"{folder}/{number}.jpg").load()
            os.write(has_finished, b".")
            time.sleep(600)
        children.append(child)
    os.set_blocking(finished, False)
    with open(finished, "rb", buffering=0) as pipe:
        waiting = len(children)
        while waiting := waiting - len(pipe.read(32) or b""):
            tables = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in children)
            peak = max(peak, sum(int(each.split("Pss:")[1].split()[0]) for each in tables) / 1024)
            time.sleep(1)
    for child in children:
        os.kill(child, 9), os.waitpid(child, 0)
    return peak


def measure(name, folder, under_run):
    run = [sys.executable, "-m", "dataurl_cache", "run", "--"] if under_run else []
    command = [*run, sys.executable, __file__, "--job", name, folder]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return json.loads(done.stdout)


def main(repeats, only):
    print(
        "| Job | MiB, plain | Under `run` | CPU seconds, plain | Under `run` |\n" + "|---" * 5 + "|"
    )
    for name, (size, order, _) in JOBS.items():
        if only in name:
            with tempfile.TemporaryDirectory(prefix="dataurl-cache-benchmark-") as folder:
                images.distinct_photos(folder, max(order) + 1, size)
                pairs = [[measure(name, folder, way) for way in (0, 1)] for _ in range(repeats)]
            figures = (
                f"{statistics.median(pair[way][figure] for pair in pairs):,.{figure}f}"
                for figure in (0, 1)
                for way in (0, 1)
            )
            print(f"| {name} | {' | '.join(figures)} |", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--only", default="", help="the jobs that have this in their names")
parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
options = parser.parse_args()
if options.job:
    before = sum(os.times()[:4])  # which leaves out the start of `run` itself
    print(json.dumps([job(*options.job), sum(os.times()[:4]) - before]))
else:
    main(options.repeats, options.only)
