"""Run a generated program plain and under `run`, and require that it sees the same."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from support import TESTS

SEED = os.environ.get("DATAURL_CACHE_TEST_SEED", "1")
PYTHON = os.environ.get("DATAURL_CACHE_TEST_PYTHON", sys.executable)
"""The Python whose `run` is tested, which may have another commit installed."""
NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE"}
"""Otherwise torch's idle threads take the cores from the other jobs."""


def assert_same_under_run(script, kind, count, *more):
    """Returns, for each kind of work, the images that `run` saw and those that it computed."""
    program = [PYTHON, TESTS / "differential" / f"{script}_programs.py", kind, SEED, str(count)]
    ways = {"plain": [], "run": [PYTHON, "-m", "dataurl_cache", "run", "--require", "--"]}
    with ExitStack() as stack:
        jobs = []
        for way, before in ways.items():
            Path(way).mkdir()
            output = stack.enter_context(open(f"{way}.out", "w"))
            command = [*before, *program, *more]
            streams = {"stdout": output, "stderr": subprocess.PIPE}
            jobs.append(subprocess.Popen(command, cwd=way, env=os.environ | NO_SPINNING, **streams))
            stack.callback(jobs[-1].kill)
        report, errors = (job.communicate()[1].decode() for job in reversed(jobs))
    plain, ours = (Path(f"{way}.out").read_text().splitlines() for way in ways)
    assert (jobs[0].returncode, bool(plain)) == (0, True), errors[-3000:]
    differing = [pair for pair in zip(plain, ours, strict=False) if pair[0] != pair[1]]
    Path("differences").write_text("".join(f"{a}\n{b}\n\n" for a, b in differing))
    assert [json.loads(each)[0] for each, _ in differing] == [], f"see {Path.cwd()}/differences"
    assert (jobs[1].returncode, len(ours)) == (0, len(plain)), report[-3000:]
    assert "our patch" not in report
    found = re.findall(r"dataurl-cache: (.*): ([\d,]+) \w+, ([\d,]+) ", report)
    return {work: [int(each.replace(",", "")) for each in counts] for work, *counts in found}


def assert_mostly_shared(figures, *works):
    """Otherwise the programs would prove nothing about sharing."""
    for work in works:
        seen, computed = figures[work]
        assert computed < 0.8 * seen
