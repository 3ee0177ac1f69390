"""`warm --ray` and NeMo RL's actor, on one real cluster of two nodes on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import ANY

import pytest
from ray.cluster_utils import Cluster

from support import (
    assert_right,
    command,
    fresh_run,
    jsonl,
    make_images,
    noise,
    pixels,
    row,
    run_python,
    until,
)
from support.nemo_stand_in import GENERATIONS, ROLLOUT, write_stand_in
from support.venvs import make_venv, run

# Run in every worker. Each notes who read a source. The first to open `fatal.png` is killed, and so
# are all that open `poison.png`.
WATCHER = """
import os, signal, sys

def watch(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".png"):
        folder, name = os.path.split(arguments[0])
        open(f"{folder}/read by {os.environ['RAY_RAYLET_PID']}", "w").close()
        if name == "fatal.png" and not os.path.exists(f"{folder}/killed"):
            os.mkdir(f"{folder}/killed")
            os.kill(os.getpid(), signal.SIGKILL)
        if name == "poison.png":
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(WATCHER)
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    head = node | {"include_dashboard": False, "dashboard_agent_listen_port": free_port()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site))
        patch.chdir(site)
        cluster = Cluster(initialize_head=True, head_node_args=head)
        cluster.add_node(**node)
    yield cluster
    cluster.shutdown()


@pytest.fixture
def warm_on_ray(cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    return lambda *arguments: subprocess.run(
        command("warm", "--ray", "--json", *arguments), capture_output=True, text=True
    )


def test_the_report_is_that_of_a_local_run_although_a_worker_is_killed(warm_on_ray, cli):
    paths = make_images("images", 200)
    paths[100] = shutil.move(paths[100], "images/fatal.png")
    noise(mode="RGBA").save("images/clear.png")
    rows = jsonl(map(row, ["missing.png", *paths, "images/clear.png", *paths]))
    Path("d.jsonl").write_text(rows + "bad line\n")

    done = warm_on_ray("d.jsonl")
    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    del report["seconds"]
    local = cli.json("warm", "d.jsonl", "--cache-dir", "local", code=1)
    # What the killed worker had stored is already cached when its batch is run again.
    assert report["cached"] < 16
    whole = {"encoded": report["encoded"] + report["cached"], "stored_bytes": local["stored_bytes"]}
    assert report | {"cached": 0} | whole == local
    assert os.path.exists("images/killed")
    assert len(list(Path("images").glob("read by *"))) == 2

    assert cli.json("info")["store"] == "files"
    assert fresh_run(paths) == {"disk_hits": 200}
    again = {"cached": 201, "encoded": 0, "stored_bytes": 0, "seconds": ANY}
    assert json.loads(warm_on_ray("d.jsonl").stdout) == local | again


def test_an_image_that_kills_every_worker_fails_alone(warm_on_ray):
    shutil.move(make_images("images", 5)[2], "images/poison.png")
    report = json.loads(warm_on_ray("images").stdout)
    [failure] = report["failed"]
    assert "poison.png: its worker failed 3 times" in failure["error"]
    assert report["cached"] + report["encoded"] == 4


def test_a_directory_that_the_nodes_do_not_share_is_refused(warm_on_ray, image, cli):
    done = warm_on_ray(image, "--cache-dir", "/proc/self/cwd/cache")  # each process has its own
    assert (done.returncode, done.stdout) == (1, "")
    assert "does not see the same directory" in done.stderr
    assert cli.json("info")["entries"] == 0


PATCH = "import dataurl_cache; dataurl_cache.patch_nemo_rl()\n"


@pytest.fixture(params=GENERATIONS)
def function(request, cluster, tmp_path, monkeypatch):
    write_stand_in("nemo", request.param, on_ray=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "nemo"))
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    return request.param


def test_the_drivers_patch_reaches_the_actor_and_its_metrics(function, cli):
    paths = make_images("images", 3)
    script = PATCH + ROLLOUT + "actor = new_actor(); print(json.dumps([step(actor), step(actor)]))"
    steps, _ = run_python(script, *paths)
    assert cli.json("info")["entries"] == 3
    for step, encoded in zip(steps, (3, 0), strict=True):
        assert_right(step["urls"], paths)
        assert step["sizes"] == [[16, 16]] * 3
        assert step["metrics"].pop("dataurl_cache/seconds") > 0
        assert step["metrics"] == {
            "timing/await_results": 1.5,
            "dataurl_cache/hit_rate": 1 - encoded / 3,
            "dataurl_cache/encoded": encoded,
            "dataurl_cache/store_errors": 0,
            "dataurl_cache/sent_inline": 0,
            "dataurl_cache/decoded": encoded,
            "dataurl_cache/decode_hits": 6 - encoded,
        }


@pytest.mark.parametrize("function", ["encode_images_in_examples"], indirect=True)
def test_a_late_patch_reaches_later_actors_and_warns_of_the_earlier(function, image):
    script = ROLLOUT + f"first = step(new_actor())\n{PATCH}{PATCH}"
    steps, stderr = run_python(script + "print(json.dumps([first, step(new_actor())]))", image)
    assert steps[0]["urls"] == [str(image)]
    assert_right(steps[1]["urls"], [image])
    assert stderr.count("that one is NOT") == 1


def test_a_driver_and_an_actor_in_venvs_of_their_own_agree(function, monkeypatch, cli):
    python = make_venv("driver")[0]
    monkeypatch.setenv("ACTOR_PYTHON", make_venv("actor")[0])
    paths = make_images("images", 2)
    script = ROLLOUT + "print(json.dumps(step(new_actor())))"
    done = run("--max-side", "8", "--cache-dir", "mine", "--", python, "-c", script, *paths)
    step = json.loads(done.stdout.splitlines()[-1])
    assert step["in"].endswith("/actor")
    assert [pixels(url)[0] for url in step["urls"]] == [(8, 8)] * 2
    assert step["sizes"] == step["driver_sizes"] == [[8, 8]] * 2
    assert step["metrics"]["dataurl_cache/encoded"] == 2
    assert cli.json("info", "--cache-dir", "mine")["entries"] == 2


@pytest.fixture
def job_server(cluster):
    """Ray's server for `ray job submit`, on loopback. No module of the dashboard is loaded."""
    node, port = cluster.head_node, free_port()
    flags = {
        "host": "127.0.0.1",
        "port": port,
        "node-ip-address": "127.0.0.1",
        "gcs-address": cluster.address,
        "cluster-id-hex": node.cluster_id.hex(),
        "temp-dir": node.get_temp_dir_path(),
        "session-dir": node.get_session_dir_path(),
        "log-dir": node.get_logs_dir_path(),
        "modules-to-load": "JobHead",
    }
    # The dashboard's module for nodes would tell the server this.
    node.get_gcs_client().internal_kv_put(b"head_node_id", node.node_id.encode(), True, b"job")
    program = [sys.executable, "-m", "ray.dashboard.dashboard"]
    with subprocess.Popen([*program, *(f"--{n}={v}" for n, v in flags.items())]) as server:
        try:
            until(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


LAUNCHED = """
import json, os, sys
import ray

@ray.remote(num_cpus=0)
def report():
    sys.path.append(NEMO)
    from nemo_rl.data.multimodal_utils import loaded_for_gym
    return loaded_for_gym(IMAGE).size, os.environ.get("THEIRS"), os.environ["PYTHONPATH"]

ray.init(_node_ip_address="127.0.0.1", runtime_env=RUNTIME_ENV)
own_path = {"py_executable": LACKING, "env_vars": {"PYTHONPATH": "/replaced"}}
results = ray.get([report.remote(), report.options(runtime_env=own_path).remote()])
open(RESULTS, "w").write(json.dumps(results))
"""


@pytest.mark.parametrize("launcher", ["ray.init", "ray job submit"])
def test_the_hook_and_the_settings_reach_a_cluster_that_was_started_before(
    cluster, launcher, image, tmp_path, monkeypatch, request
):
    write_stand_in("nemo", "encode_images_in_examples")
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    names = {"NEMO": "nemo", "IMAGE": image, "RESULTS": "results", "LACKING": make_venv("venv")[0]}
    start = "".join(f"{name} = {os.path.abspath(path)!r}\n" for name, path in names.items())
    theirs = {"env_vars": {"THEIRS": "kept"}}
    if launcher == "ray.init":  # as verl does, with a list of its own
        Path("job.py").write_text(start + LAUNCHED.replace("RUNTIME_ENV", repr(theirs)))
        launch = [sys.executable, "job.py"]
    else:  # as slime does, here with a driver that hands on all its variables, as NeMo RL does
        everything = "{'env_vars': dict(os.environ)}"
        Path("job.py").write_text(start + LAUNCHED.replace("RUNTIME_ENV", everything))
        monkeypatch.setenv("RAY_API_SERVER_ADDRESS", request.getfixturevalue("job_server"))
        theirs["env_vars"]["PYTHONPATH"] = "/theirs"
        launch = [Path(sys.executable).with_name("ray"), "job", "submit", "--runtime-env-json"]
        launch += [json.dumps(theirs), "--", sys.executable, tmp_path / "job.py"]
    done = run("--max-side", "6", "--", *launch)
    sizes, variables, paths = zip(*json.loads(Path("results").read_text()), strict=True)
    assert (sizes, variables) == (([6, 4],) * 2, ("kept",) * 2)
    assert ("/theirs" if launcher == "ray job submit" else "/site") in paths[0]
    assert "NeMo RL, encodes: 2 images" in done.stderr


def test_a_container_keeps_its_images_path_and_a_worker_its_bash_script(cluster, monkeypatch):
    Path("theirs.sh").write_text("export THEIRS=read")
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    script = """
import os, ray
variables = {"BASH_ENV": os.path.abspath("theirs.sh")}
ray.init(_node_ip_address="127.0.0.1", runtime_env={"env_vars": variables})
print("PYTHONPATH" in ray.get_runtime_context().runtime_env["env_vars"])  # which podman would get
print(ray.get(ray.remote(num_cpus=0)(lambda: os.environ["THEIRS"]).remote()))
"""
    assert run(sys.executable, "-c", script).stdout.split()[-2:] == ["False", "read"]
