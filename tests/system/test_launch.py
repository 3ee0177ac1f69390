"""`dataurl-cache run`, with a trainer whose venvs have never heard of us."""

import functools
import json
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from dataurl_cache._imaging import native
from dataurl_cache.tools.run.report import lines_of
from support import TESTS, command
from support.nemo_stand_in import write_stand_in
from support.venvs import make_venv, run


@pytest.fixture
def python(tmp_path, monkeypatch):
    write_stand_in("nemo", "encode_images_in_examples")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "nemo"))
    return make_venv("driver")[0]


def test_the_trainers_packages_win_and_it_is_lent_none(python):
    script = """
import importlib.util, json, sys
before = [name for name in sys.modules if name.startswith(("dataurl_cache.", "numpy", "PIL"))]
import nemo_rl.data.multimodal_utils
where = {name: sys.modules[name].__file__ for name in ("xxhash", "numpy", "isal")}
print(json.dumps([before, where, importlib.util.find_spec("typer")]))
"""
    before, where, typer = json.loads(run(python, "-c", script).stdout)
    assert (before, typer) == ([], None)
    assert ["/driver/" in path for path in where.values()] == [True, True, False]


@pytest.mark.parametrize("place", ["nemo", "driver/lib/*/site-packages"])
def test_an_existing_sitecustomize_still_runs_also_when_runs_are_nested(python, place):
    (next(Path().glob(place)) / "sitecustomize.py").write_text("print('theirs')\nmark = 1")
    script = """
import sitecustomize, nemo_rl.data.multimodal_utils as module
print(sitecustomize.mark, module.resolve_to_image.__module__)
"""
    lines = run(*command("run", python, "-c", script)).stdout.splitlines()
    assert lines[-2:] == ["theirs", "1 dataurl_cache.tools.run.programs.nemo_rl"]


IS_PATCHED = """
import subprocess, sys
import nemo_rl.data.multimodal_utils as module
print(module.resolve_to_image.__module__, flush=True)
if len(sys.argv) > 1:
    subprocess.run([sys.executable, "-c", sys.argv[1]])
"""


def break_version():
    here = "{}.{}".format(*sys.version_info)
    return ["sh", "-c", f'DATAURL_CACHE_RUN=3.99${{DATAURL_CACHE_RUN#{here}}} exec "$@"', "sh"]


def break_nemo_rl():
    Path("nemo/nemo_rl/environments/nemo_gym.py").write_text("def something_else(): pass")
    return []


@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (break_version, "is installed for Python 3.99, but"),
        (break_nemo_rl, "Upgrade NeMo RL or dataurl-cache"),
    ],
)
def test_what_cannot_be_patched_says_so_once_and_runs_unpatched_throughout(python, spoil, remedy):
    done = run(*spoil(), python, "-c", IS_PATCHED, IS_PATCHED)
    assert done.stdout.split() == ["nemo_rl.data.multimodal_utils"] * 2
    line, summary = done.stderr.splitlines()
    assert "no process had reported any work" in summary
    assert "NOT patched" in line
    assert remedy in line


def test_a_venv_that_borrows_our_package_gets_the_same_writer(python):
    script = "from dataurl_cache._imaging import native; print(native.IS_COMPILED)"
    assert run(python, "-c", script).stdout == f"{native.IS_COMPILED}\n"


def test_a_package_of_the_trainers_that_we_cannot_use_is_named(python):
    site = next(Path().glob("driver/lib/*/site-packages"))
    (site / "isal.py").write_text("")
    done = run(python, "-c", IS_PATCHED)
    assert "'isal'" in done.stderr
    assert "Upgrade or remove that package" in done.stderr


def test_arguments_streams_and_the_exit_code_pass_through():
    script = 'cat; printf "<%s>" "$@" >&2; exit 7'
    done = run("--", "sh", "-c", script, "sh", "--format", "a b", "--", "", input="in", code=7)
    assert done.stdout == "in"
    assert done.stderr.startswith("<--format><a b><--><>dataurl-cache: no process had")
    run("sh", "-c", "kill -PIPE $$", code=-signal.SIGPIPE)


@pytest.mark.parametrize("name", ["./job.sh", "job.sh", "./plain", "./lost", "nothing", ".", ""])
def test_a_command_starts_or_fails_as_under_env(name, tmp_path, monkeypatch):
    for file, text in {"job.sh": 'echo "$1"; exit 3', "plain": "", "lost": "#!/no/such"}.items():
        Path(file).write_text(text)
        Path(file).chmod(0o644 if file == "plain" else 0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    expected = subprocess.run(["/usr/bin/env", name, "a b"], capture_output=True, text=True)
    done = run("--", name, "a b", code=expected.returncode)
    assert (done.stdout, len(done.stderr.splitlines())) == (expected.stdout, 1)


def test_a_signal_reaches_the_command():
    script = "trap 'exit 9' TERM; echo $$; while :; do sleep 0.05; done"
    with subprocess.Popen(command("run", "sh", "-c", script), stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == process.pid
        process.terminate()
    assert process.returncode == 9


def test_settings_become_variables_and_a_flag_wins(monkeypatch, tmp_path):
    monkeypatch.setenv("DATAURL_CACHE_FORMAT", "auto")
    flags = "--format png --read-only --root . --max-bytes 1kB"
    lines = run(*flags.split(), "env").stdout.splitlines()
    expected = ["FORMAT=png", "READ_ONLY=True", f"ROOT={tmp_path}", "MAX_BYTES=1000"]
    assert {f"DATAURL_CACHE_{each}" for each in expected} <= set(lines)
    assert not any(line.startswith("DATAURL_CACHE_WORKERS") for line in lines)
    assert "bad format" in run("--format", "gif", "env", code=2).stderr


def test_a_variable_turns_an_integration_off(python, monkeypatch):
    monkeypatch.setenv("DATAURL_CACHE_DISABLE", "other, NeMo-RL")
    done = run(python, "-c", IS_PATCHED)
    assert (done.stdout, "NOT" in done.stderr) == ("nemo_rl.data.multimodal_utils\n", False)


def test_a_patched_module_keeps_its_own_loader(python):
    script = "import nemo_rl.data.multimodal_utils as m; print(m.__loader__, m.__spec__.loader)"
    assert run(python, "-c", script).stdout.count(".SourceFileLoader object") == 2


def test_our_entry_points_show_in_the_trainers_venv_and_no_others_do(python):
    script = """
from importlib.metadata import distributions, entry_points
print(*(each.name for each in entry_points(group="console_scripts")))
print(len(list(distributions(path=["nemo"]))))
"""
    scripts, elsewhere = run(python, "-c", script).stdout.splitlines()
    assert ("dataurl-cache" in scripts.split(), "typer" in scripts.split()) == (True, False)
    assert elsewhere == "0"


ENCODE = """
import subprocess, sys
from nemo_rl.environments.nemo_gym import encode_images_in_examples
part = {"type": "input_image", "image_url": "image.png"}
encode_images_in_examples([{"responses_create_params": {"input": [{"content": [part]}]}}])
"""


def test_a_job_of_many_processes_gets_one_line_for_each_program(python, image):
    done = run("sh", "-c", 'for _ in 1 2 3; do "$@"; done', "sh", python, "-c", ENCODE)
    *_, heading, line, verdict = done.stderr.splitlines()
    assert heading == "dataurl-cache: work reported by the time that the command ended:"
    assert line.startswith("dataurl-cache: NeMo RL, encodes: 3 images, 1 computed, in ")
    assert re.search(r"in all, .* used [\d.]+ CPU seconds, .* peaked at [\d.]+ KiB", verdict)


def test_the_jobs_cpu_time_has_that_of_processes_that_report_nothing(image):
    busy = "import time\nwhile time.process_time() < 1.5: pass"
    encode = "import dataurl_cache; dataurl_cache.Encoder().encode('image.png')"
    done = run("sh", "-c", '"$0" -c "$1"; "$0" -c "$2"', sys.executable, busy, encode)
    assert float(re.search(r"whole job used ([\d.]+)", done.stderr)[1]) >= 1.4


LOAD = "from PIL import Image; Image.new('RGB', (300, 300)).resize((9, 9))\n"


def test_a_setting_that_does_nothing_says_so_at_the_first_image_and_in_the_report():
    script = LOAD + "import os; os.write(2, b'training\\n')"
    flags = "--max-pixels 1000000 --pixels displayed --format auto --route prompt --share Mine"
    done = run(*flags.split(), "sh", "-c", '"$@"; "$@"', "sh", sys.executable, "-c", script)
    before, _, after = done.stderr.partition("training\n")
    assert ("NOT changed by --pixels, --max-pixels:" in before, "NOT" in after) == (True, False)
    for unused in ("--format, --pixels, --max-pixels", "--route prompt", "--share Mine"):
        assert f": {unused} did nothing" in after


def test_a_setting_that_an_encoder_obeys_is_not_called_unused(image):
    script = "import dataurl_cache; dataurl_cache.Encoder().encode('image.png')"
    assert "did nothing" not in run("--max-side", "9", sys.executable, "-c", script).stderr


@pytest.mark.parametrize("folder", ["", "/on/another/node"])
def test_the_warning_about_memory_comes_once_for_a_job(folder, encoder, image):
    encoder.encode(image)
    workers = f'for _ in 1 2 3; do DATAURL_CACHE_TALLY={folder}$DATAURL_CACHE_TALLY "$@"; done'
    done = run("--memory-size", "1", "sh", "-c", workers, "sh", sys.executable, "-c", LOAD * 12)
    assert done.stderr.count("work on images is being done again") == 1


def test_the_report_weighs_what_was_saved_against_what_it_cost():
    totals = {
        "TRL": {"seen": 0},
        "A, decodes": {"seen": 16, "computed": 1, "without us": 16e9, "spent": 2e9},
        "A, resizes": {"seen": 9, "computed": 9, "without us": 3e9, "spent": 4e9}
        | {"unshared because X": 9},
    }
    counted = {name: Counter(each) for name, each in totals.items()}
    assert list(lines_of(counted, 3 << 20, 60e9, "")) == [
        "work reported :",
        "A, decodes: 16 images, 1 computed, in 2.0 CPU seconds; about 14.0 CPU seconds were saved",
        "A, resizes: 9 images, 9 computed, in 4.0 CPU seconds; none were saved, and about 1.0 CPU "
        "seconds were added",
        "  9 of them could not be shared, because X",
        "in all, about 13.0 CPU seconds were saved. The whole job used 60.0 CPU seconds, and "
        "our memory in it peaked at 3.0 MiB.",
    ]


def test_a_process_that_has_ended_leaves_no_file_and_still_counts(image):
    script = """
from support import *
for _ in range(5):
    if not os.fork():
        os._exit(not Encoder().encode("image.png"))
    os.wait()
until(lambda: not os.listdir(os.environ["DATAURL_CACHE_TALLY"]))
"""
    done = run("env", f"PYTHONPATH={TESTS}", sys.executable, "-c", script)
    assert "Encoder, encodes: 5 images, 1 computed" in done.stderr


def test_the_report_comes_although_the_shell_ignores_sigchld(image):
    script = "import dataurl_cache; dataurl_cache.Encoder().encode('image.png')"
    ignore = functools.partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
    assert "encodes: 1 images" in run(sys.executable, "-c", script, preexec_fn=ignore).stderr


def test_a_process_on_another_node_reports_through_the_cache(python, image, cache_dir):
    elsewhere = 'DATAURL_CACHE_TALLY=/no/such$DATAURL_CACHE_TALLY exec "$@"'
    assert (
        "NeMo RL, encodes: 1 images"
        in run("sh", "-c", elsewhere, "sh", python, "-c", ENCODE).stderr
    )
    assert not list(cache_dir.glob("v1/*run*"))


POOL = """
import multiprocessing, os, shutil, sys
from dataurl_cache import Encoder

if __name__ == "__main__":
    (encoder := Encoder()).encode("image.png")
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:  # which kills them at its end
        pool.map(encoder.encode, ["image.png"] * 16, 1)
    shutil.rmtree(os.environ["TMPDIR"])
"""


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_work_of_any_encoder_counts_once_whatever_becomes_of_it(image, start, monkeypatch):
    Path("job.py").write_text(POOL)
    Path("tmp:dir").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp:dir").absolute()))
    assert "Encoder, encodes: 17 images, 1 computed" in run(sys.executable, "job.py", start).stderr


def test_a_program_that_did_no_work_gets_the_likely_reason(python):
    done = run(python, "-c", IS_PATCHED)
    assert "NeMo RL: patched, but no work was reported. Only its Gym recipes" in done.stderr


def test_with_standard_error_closed_nothing_of_ours_reaches_standard_output(python, image):
    closed = [
        "sh",
        "-c",
        'exec "$@" 2>&-',
        "sh",
        *command("run", python, "-c", ENCODE + "print(1)"),
    ]
    assert subprocess.check_output(closed) == b"1\n"


def test_the_reporter_outlives_what_ends_the_job_and_holds_no_output_open():
    endings = "HUP INT TERM USR1"
    script = f"exec >&-; read _; trap '' {endings}; for s in {endings}; do kill -$s 0; done"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command("run", "sh", "-c", script), **pipes, process_group=0) as job:
        assert job.stdout.read() == b""
        job.stdin.close()
        assert b"no process had reported" in job.stderr.read()


def test_where_it_is_installed_the_hook_outlives_pythonpath(python):
    replaced = "env", "PYTHONPATH=nemo", sys.executable, "-c"
    assert run(*replaced, IS_PATCHED).stdout == "dataurl_cache.tools.run.programs.nemo_rl\n"
    outside = subprocess.check_output([sys.executable, "-c", "import sys; print(*sys.modules)"])
    assert not [name for name in outside.split() if name.startswith(b"dataurl")]


def test_a_run_inside_a_run_keeps_the_outer_ones_choices():
    lines = run("--route", "prompt", "--require", *command("run", "env")).stdout.splitlines()
    assert {"DATAURL_CACHE_ROUTE=prompt", "DATAURL_CACHE_REQUIRE=1"} <= set(lines)


@pytest.mark.parametrize("spoil", [break_version, break_nemo_rl])
def test_with_require_what_cannot_be_patched_is_an_error_at_its_import(python, spoil):
    script = "try: import nemo_rl\nexcept Exception: pass\nprint('training')"
    done = run("--require", *spoil(), python, "-c", script, code=1)
    assert (done.stdout, "NOT patched" in done.stderr) == ("", True)


def test_its_help_groups_the_flags_by_whom_they_are_for(cli):
    _, *groups = cli("run", "--help").split("\n\nFor ")
    flags = [set(re.findall(r"(?m)^  (?:-h, )?--([\w-]+)", group)) for group in groups]
    assert flags[0] == {"share", "require", "memory-size", "help"}
    assert flags[1] == {"send", "route", "root", "fetch"}
    assert sum(map(len, flags)) == 22
