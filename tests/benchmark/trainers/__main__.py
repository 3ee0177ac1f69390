"""Real jobs of TRL, verl, OpenRLHF and ms-swift on the CPU, plain and with dataurl-cache.

It needs Python 3.11 or 3.12, and FFmpeg's libraries. The first run builds a venv of about 7 GB.
With `--tests`, it runs `tests/trainers` there instead, under each version of transformers.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).absolute().parent
PROJECT = HERE.parents[2]
PACKAGES = """
    torch==2.14.1 torchvision==0.29.1 trl==1.20.0 verl==0.9.1 transformers==5.9.0 qwen_vl_utils
    cachetools uvicorn fastapi matplotlib scikit-image hypothesis pytest pytest-timeout pytest-xdist
    httpx2 num2words addict dacite json-repair modelscope av torchcodec
"""
# Each set goes in a folder of its own, without its dependencies.
OTHER_VERSIONS = {
    "transformers-4": "transformers==4.57.6 huggingface_hub==0.36.2 tokenizers==0.22.2",
    "transformers-5": "transformers==5.27.1 huggingface_hub==2.8.0 tokenizers==0.23.3 safetensors",
}
OTHER_TRAINERS = "openrlhf==0.11.2 ms-swift==4.6.0"
ONLY_READ = "lmms-eval==0.7.3 areal==1.0.4"
JOBS = {
    **{f"TRL's GRPO job, {model}": f"trl_job.py {model}" for model in ("Qwen2-VL", "SmolVLM")},
    **{
        f"verl, {form} of {kind}s": f"verl_job.py {kind} {form}"
        for kind in ("PNG", "JPEG")
        for form in ("paths", "bytes")
    },
    **{
        f"verl, {form} of 640x480": f"verl_job.py PNG {form} 640 480" for form in ("paths", "bytes")
    },
    "OpenRLHF": "openrlhf_job.py",
    "ms-swift": "swift_job.py image",
    "A zooming agent": "agent_job.py",
    "verl, videos at 588x336": "verl_job.py video paths 200704",
    "verl, videos at 1008x560": "verl_job.py video paths",
    "ms-swift, videos": "swift_job.py video",
}
# These measure both sides themselves, on so many distinct photos. Is it under `run`?
RACES = {
    "No image repeats": ("supervised_job.py", 128, True),
    "verl's filter, and check (wall seconds)": ("filter_job.py", 2000, False),
}
# Whether glibc gives memory back to the system is most of the noise in a small difference.
STEADY_MALLOC = dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(1 << 30))
QUIET = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "OMP_NUM_THREADS": "1",
}


def build(folder):
    venv.create(folder, with_pip=True)
    install = [folder / "bin/pip", "install", "--quiet", *PACKAGES.split(), "--editable", PROJECT]
    subprocess.run(install, check=True)


def folder_with(folder, name, packages):
    if not (target := folder / name).exists():
        flags = "--quiet", "--no-deps", "--ignore-requires-python", "--target", target
        subprocess.run([folder / "bin/pip", "install", *flags, *packages.split()], check=True)
    return str(target)


def test(folder, arguments):
    read = folder_with(folder, "only-read", ONLY_READ)
    for path in ["", *(folder_with(folder, *each) for each in OTHER_VERSIONS.items())]:
        variables = os.environ | QUIET | {"PYTHONPATH": path, "PROGRAMS_SOURCE": read}
        if theirs := os.environ.get("PROGRAMS_SOURCE"):
            variables["PROGRAMS_SOURCE"] += os.pathsep + theirs
        command = [folder / "bin/pytest", "-q", PROJECT / "tests/trainers", *arguments]
        subprocess.run(command, env=variables, check=True)


def outcome(python, job, under_run, **variables):
    """What the job prints last: the seconds that it spent on images, and what must not change."""
    script, *arguments = job.split()
    with tempfile.TemporaryDirectory(prefix="dataurl-cache-benchmark-") as work:
        run = [python, "-m", "dataurl_cache", "run", "--require", "--"] * under_run
        command = [*run, python, HERE / script, *arguments]
        variables |= os.environ | QUIET | {"HF_HOME": f"{work}/hf"}
        done = subprocess.run(command, cwd=work, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    if options.reports:
        print(*(line for line in done.stderr.splitlines() if line[:8] == "dataurl-"), sep="\n")
    return json.loads(done.stdout.splitlines()[-1])


def pair_of_runs(python, job):
    plain, ours = (outcome(python, job, under_run) for under_run in (False, True))
    if plain["results"] != ours["results"]:
        sys.exit(f"{job}: the results differ: {plain} {ours}")
    return plain["seconds"], ours["seconds"]


def races(python, repeats, script, photos, under_run):
    """The photos are made by another process, since making them repeats a few images."""
    with tempfile.TemporaryDirectory(prefix="dataurl-cache-benchmark-") as folder:
        make = f"import images; images.distinct_photos('{folder}', {photos}, (1024, 1024))"
        subprocess.run([python, "-c", make], cwd=HERE.parent, check=True)
        variables = STEADY_MALLOC if under_run else {}
        job = f"{script} {folder}"
        return [outcome(python, job, under_run, **variables) for _ in range(repeats)]


def print_row(name, pairs):
    plain, ours = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(theirs / mine for theirs, mine in pairs)
    spread = f"{ratios[0]:.3f}-{ratios[-1]:.3f}"
    print(f"| {name} | {plain:.2f} | {ours:.2f} | {plain / ours:.3f} | {spread} |", flush=True)


def measure(python, repeats, only):
    print("| CPU seconds | Plain | Ours | Times less | Spread |\n" + "|---" * 5 + "|")
    for name, job in JOBS.items():
        if re.search(only, name):
            print_row(name, [pair_of_runs(python, job) for _ in range(repeats)])
    for name, race in RACES.items():
        if re.search(only, name):
            print_row(name, races(python, repeats, *race))


parser = argparse.ArgumentParser(prog="python3 tests/benchmark/trainers", description=__doc__)
parser.add_argument("--venv", type=Path, default=Path("build/trainers"))
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--only", default="", help="a pattern for the names of the jobs")
parser.add_argument("--reports", action="store_true", help="show what `run` prints")
parser.add_argument("--tests", nargs=argparse.REMAINDER, help="what follows goes to pytest")
options = parser.parse_args()
if not (options.venv / "bin/pytest").exists():
    build(options.venv.absolute())
if options.tests is None:
    os.environ["PYTHONPATH"] = folder_with(options.venv.absolute(), "others", OTHER_TRAINERS)
    measure(options.venv.absolute() / "bin/python", options.repeats, options.only)
else:
    test(options.venv.absolute(), options.tests)
