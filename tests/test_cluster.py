"""`warm --ray`, on a real cluster of two nodes on loopback."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from ray.cluster_utils import Cluster

from support import command, fresh_run, jsonl, make_images, noise, row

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


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(WATCHER)
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site))
        patch.chdir(site)
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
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
    local = cli.json("warm", "d.jsonl", "--cache-dir", "local", code=1)
    # What the killed worker had stored is already cached when its batch is run again.
    assert report["cached"] < 16
    assert report | {"cached": 0, "encoded": report["encoded"] + report["cached"]} == local
    assert os.path.exists("images/killed")
    assert len(list(Path("images").glob("read by *"))) == 2

    assert cli.json("info")["store"] == "files"
    assert fresh_run(paths) == {"disk_hits": 200}
    assert json.loads(warm_on_ray("d.jsonl").stdout) == local | {"cached": 201, "encoded": 0}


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
