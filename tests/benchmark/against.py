"""Race this checkout against earlier commits, by turns. Each run is a process of its own."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

import images
from results import print_table

HERE = Path(__file__).resolve().parent
CASES = {  # the function in `timed_cases.py`, and its images
    "A memory hit, 16 plain rows": ("memory_hit", "png"),
    "The same, with 20 tool schemas a row": ("memory_hit_with_tools", "png"),
    "A disk hit, photos": ("disk_hit", "png"),
    "A repeated reference, photos": ("repeated_reference", "png"),
    "A repeated reference, small JPEGs": ("repeated_reference", "small"),
    "`warm`, tiny images": ("warm", "tiny"),
    "A first encode, PNG photos": ("cold", "png"),
    "A first encode, JPEG photos": ("cold", "jpeg"),
    "A first encode, RGBA charts": ("cold", "charts"),
}


def install(commit, folder):
    source = f"git+{HERE.parent.parent.as_uri()}@{commit}"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, source]
    subprocess.run(pip, check=True, capture_output=True)


def make_images(work):
    images.png_photos(work / "png", 64)
    images.jpeg_photos(work / "jpeg", 64)
    images.small_jpegs(work / "small", 64)
    images.charts(work / "charts", 64)
    dots = (Image.new("RGB", (32, 32), number) for number in range(10_000))
    images.save_all(work / "tiny", 10_000, dots, "png")


def seconds(case, folder, package):
    """For one image. None if that commit lacks what the case needs."""
    command = [sys.executable, HERE / "timed_cases.py", case, folder]
    env = os.environ | {"PYTHONPATH": str(package)}
    return json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)


def cell(samples):
    if None in samples:
        return ""
    middle, low, high = (1000 * each(samples) for each in (statistics.median, min, max))
    return f"{middle:.3g} ({low:.3g} to {high:.3g})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="+")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", default="", help="words in the names of the cases to run")
    parser.add_argument("--keep", help="a folder in which images and installs last between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="dataurl-cache-benchmark-") as scratch:
        work = Path(options.keep or scratch).resolve()
        if not (work / "tiny").exists():
            make_images(work)
        for commit in options.commits:
            if not (work / commit).exists():
                install(commit, work / commit)
        os.sync()
        packages = [work / commit for commit in options.commits] + [""]
        rows = []
        for name, (case, folder) in CASES.items():
            if options.only in name:
                turns = range(options.repeats)
                runs = [[seconds(case, work / folder, each) for each in packages] for _ in turns]
                rows.append((name, *map(cell, zip(*runs, strict=True))))
    print_table(("Wall ms an image: median (range)", *options.commits, "This checkout"), rows)


if __name__ == "__main__":
    main()
