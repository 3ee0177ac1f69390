import gzip
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import assert_right, command, jsonl, make_images, row, urls_in

pytestmark = pytest.mark.usefixtures("store")


@pytest.mark.parametrize("text", ["é 日本 \u2028", r"\u00e9 \ud83d"])
def test_every_other_value_comes_out_unchanged(cli, encoder, image, text):
    template = (
        f'{{"z": {"9" * 5000}, "a": [1.10, 1e400, NaN, -0, null, true], "text": "{text}", '
        '"messages": [{"content": [{"type": "image_url", "image_url": {"url": "@", "detail": 1}}]}]'
        '}\n{"no" :"image"}\n'
    )
    Path("in.jsonl").write_text(template.replace("@", "image.png"))
    assert cli.json("inline", "in.jsonl", "-o", "out.jsonl")["encoded"] == 1
    assert Path("out.jsonl").read_text() == template.replace("@", encoder.encode(image))


@pytest.mark.parametrize(
    ("output", "read"),
    [
        ("out.json", json.loads),
        ("out.jsonl", lambda data: list(map(json.loads, data.splitlines()))),
        ("out.json.gz", lambda data: json.loads(gzip.decompress(data))),
    ],
)
def test_the_outputs_name_chooses_its_form(cli, output, read):
    paths = make_images("images", 70) * 2
    Path("in.json").write_text(json.dumps(list(map(row, paths)), indent=1), "utf-16")
    report = cli.json("inline", "in.json", "-o", output)
    assert (report["sources"], report["encoded"]) == (70, 70)
    assert_right(urls_in(read(Path(output).read_bytes())), paths)


@pytest.mark.parametrize("fault", [jsonl([row("missing.png")]), "{cut\n"])
@pytest.mark.parametrize("earlier", [None, "earlier"])
def test_a_failure_leaves_no_output_and_no_damaged_earlier_one(cli, fault, earlier):
    Path("in.jsonl").write_text(jsonl(map(row, make_images("images", 40))) + fault)
    os.mkdir("out")
    if earlier:
        Path("out/out.jsonl").write_text(earlier)
    assert cli.json("inline", "in.jsonl", "-o", "out/out.jsonl", code=1)["failed"][0]["line"] == 41
    assert [path.read_text() for path in Path("out").iterdir()] == ([earlier] if earlier else [])


def test_a_full_disk_leaves_no_output(cli, small_disk):
    Path("in.jsonl").write_text(jsonl(map(row, make_images("images", 1, 128) * 200)))
    assert "No space left" in cli("inline", "in.jsonl", "-o", small_disk / "out.jsonl", code=1)
    assert os.listdir(small_disk) == ["cache"]


def test_cache_trouble_does_not_stop_it(cli, cache_dir, image):
    cache_dir.touch()
    cli("inline", "-", "-o", "out.jsonl", input=jsonl([row(image)]))
    assert_right(urls_in([json.loads(Path("out.jsonl").read_text())]), [image])


def test_a_list_of_paths_is_refused(cli, image):
    assert "needs JSON rows" in cli("inline", "-", "-o", "out", input=f"{image}\n", code=1)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_the_end_of_a_job_leaves_no_temporary_file(ending):
    os.mkdir("out")
    with subprocess.Popen(
        command("inline", "-", "-o", "out/out.jsonl"),
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),
    ) as process:
        # More rows than a pipe holds: once they are written, the output has been begun.
        process.stdin.write(jsonl([{"text": "word " * 1000}] * 200).encode())
        process.stdin.flush()
        assert os.listdir("out")
        process.send_signal(ending)
        assert process.wait() == 128 + ending
    assert os.listdir("out") == []
