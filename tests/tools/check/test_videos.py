"""`check` on video files."""

import base64
import subprocess
import sys
from pathlib import Path

import pytest

from support import asking, jsonl
from support.clips import FORMS, clip
from support.web_server import web_server

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def causes(cli, data, *flags):
    Path("film.mp4").write_bytes(data)
    report = cli.json("check", "-", *flags, input=jsonl([{"video": "film.mp4"}]), code=None)
    return [each["cause"] for each in report["causes"]]


@pytest.mark.parametrize("with_sound", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_whole_file_is_good_and_a_cut_one_is_bad(cli, form, with_sound):
    data = clip(form, with_sound=with_sound)
    assert causes(cli, data) == causes(cli, data, "--deep") == []
    for share in (0.02, 0.3, 0.5, 0.7, 0.85):
        [cause] = causes(cli, data[: int(len(data) * share)])
        assert "cut off" in cause


@pytest.mark.parametrize(
    ("data", "cause"),
    [(POINTER, "Git LFS"), (b"", "empty"), (b"<html>", "HTML"), (b"x", "no video")],
)
def test_what_poses_as_a_video_is_named(cli, data, cause):
    assert cause in causes(cli, data)[0]


def test_only_deep_decodes_past_the_first_frame(cli):
    data = bytearray(clip("avi"))
    start = len(data) * 6 // 10
    start = data.index(b"00dc", start) + 24
    data[start : start + 60] = b"\xff\0\0" * 20
    assert causes(cli, bytes(data)) == []
    assert "damaged" in causes(cli, bytes(data), "--deep")[0]


def test_a_playlist_fetches_nothing(cli):
    with web_server() as web:
        lines = "#EXTM3U", "#EXT-X-TARGETDURATION:1", "#EXTINF:1,", f"{web.url}/a.ts"
        Path("film.m3u8").write_text("\n".join([*lines, "#EXT-X-ENDLIST\n"]))
        cli("check", "-", input=jsonl([{"video": "film.m3u8"}]), code=1)
        assert not web.requests


HOLDERS = [
    lambda film: {"video": film},
    lambda film: asking("<video>", videos=[film]),
    lambda film: asking("<video>", videos=[{"video": film, "fps": 1}]),
    lambda film: asking([{"type": "video", "video": film}]),
    lambda film: asking([{"type": "video_url", "video_url": {"url": film}}]),
    lambda film: {"extra": {"clip": film}},
]


@pytest.mark.parametrize("subcommand", [["check"], ["warm", "--strict"]])
@pytest.mark.parametrize("holding", HOLDERS)
def test_a_dataset_of_videos_alone_is_checked_wherever_they_stand(cli, holding, subcommand):
    Path("film.mp4").write_bytes(clip())
    good = [holding("film.mp4")]
    flags = "d.jsonl", "--field", "extra.clip", "--good-rows", "good.jsonl"
    for rows, code in ((good, 0), ([*good, holding("gone.mp4")], 1)):
        Path("d.jsonl").write_text(jsonl(rows))
        cli(*subcommand, *flags, code=code)
        assert Path("good.jsonl").read_text() == jsonl(good)


def test_a_video_in_base64_is_checked(cli):
    for data, code in ((clip(), 0), (clip()[:900], 1)):
        url = f"data:video/mp4;base64,{base64.b64encode(data).decode()}"
        assert cli.json("check", "-", input=jsonl([HOLDERS[4](url)]), code=code)["videos"] == 1


def test_without_the_extra_it_says_that_videos_went_unchecked():
    Path("film.mp4").write_bytes(clip()[:900])
    Path("d.jsonl").write_text(jsonl([{"video": "film.mp4"}]))
    script = "import sys; sys.modules['av'] = None; import dataurl_cache.tools.cli as c; c.main()"
    text = subprocess.check_output([sys.executable, "-c", script, "check", "d.jsonl"], text=True)
    assert "1 video not checked" in text
    assert "dataurl-cache[video]" in text
