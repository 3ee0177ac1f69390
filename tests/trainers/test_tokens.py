"""The counts of `check --processor` and `warm --processor`, against real processors."""

import copy
import json
import random
import subprocess
from pathlib import Path

import pytest
import transformers
from PIL import Image
from qwen_vl_utils import process_vision_info

from support import asking, command, jsonl
from support.clips import FORMS, clip
from support.families import FAMILIES, WORDS, saved_processor

SIZES = (64, 48), (500, 333), (1030, 260), (150, 700), (29, 31), (5, 9), (1, 1), (6100, 30)
TOOLS = [{"type": "function", "function": {"name": "zoom", "parameters": {"most": 1.5}}}]
QWEN_IMAGE_OPTIONS = (
    {"max_pixels": 50_000},
    {"min_pixels": 300_000},
    {"resized_height": 100, "resized_width": 170},
)
QWEN_VIDEO_OPTIONS = ({"fps": 1}, {"nframes": 6}, {"nframes": 99}, {"video_start": 0.7})


def blank(size):
    name = "{}x{}.png".format(*size)
    if not Path(name).exists():
        Image.new("RGB", size).save(name)
    return name


def film(form="mp4", *how):
    Path(name := f"{how}.{form}").write_bytes(clip(form, *how))
    return name


def counts(cli, rows, *flags):
    """Under a limit of one token every row is bad, with its length. None if it was refused."""
    Path("d.jsonl").write_text(jsonl(rows))
    flags = "--processor", "model", "--max-tokens", 1, *flags
    causes = [
        each["causes"][0] for each in cli.json("check", "d.jsonl", *flags, code=1)["bad_rows"]
    ]
    assert not [cause for cause in causes if "cannot be counted" in cause]
    lengths = [cause.partition("tokens: it has ")[2].replace(",", "") for cause in causes]
    return [int(length) if length else None for length in lengths]


def real_count(processor, messages, tools=None, **options):
    """What a trainer gets from the pixels themselves. None if that raises."""
    messages = copy.deepcopy(messages)
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tools=tools)
    try:
        inputs = real_inputs(processor, messages)
        return len(processor(text=[text], **inputs, **options)["input_ids"][0])
    except Exception:
        return None


def real_inputs(processor, messages):
    if type(processor).__name__.startswith("Qwen"):
        patch = processor.image_processor.patch_size
        images, videos = process_vision_info(messages, False, True, patch)
        if not videos:
            return {"images": images}
        frames, metadata = map(list, zip(*videos, strict=True))
        sampled = {"videos": frames, "video_metadata": metadata, "do_sample_frames": False}
        return {"images": images, **sampled}
    parts = [part for message in messages for part in message["content"]]
    images = [Image.open(part["image"]) for part in parts if part["type"] == "image"]
    videos = [part["video"] for part in parts if part["type"] == "video"]
    return ({"images": [images]} if images else {}) | ({"videos": videos} if videos else {})


def draw_part(draw, family):
    is_qwen = family.startswith("Qwen")
    kind = draw.choice(["text", "image", "image", "video" if is_qwen else "text"])
    if kind == "text":
        return {"type": "text", "text": "".join(draw.choices(WORDS, k=draw.randint(1, 6)))}
    if kind == "image":
        options = draw.choice([{}, *QWEN_IMAGE_OPTIONS]) if is_qwen else {}
        return {"type": "image", "image": blank(draw.choice(SIZES)), **options}
    options = draw.choice([{}, *QWEN_IMAGE_OPTIONS])
    if draw.random() < 0.3:
        return {"type": "video", "video": [blank(SIZES[0])] * draw.randint(1, 5), **options}
    name = film(draw.choice(FORMS), draw.choice([9, 30]), (96, 64), draw.choice([7, 10]))
    return {"type": "video", "video": name, **options, **draw.choice([{}, *QWEN_VIDEO_OPTIONS])}


def in_columns(messages):
    """The same prompt as verl's datasets hold it."""
    row = {"prompt": [], "images": [], "videos": []}
    for message in messages:
        text = ""
        for part in message["content"]:
            kind = part["type"]
            text += part["text"] if kind == "text" else f"<{kind}>"
            if kind != "text":
                cell = {key: value for key, value in part.items() if key != "type"}
                row[f"{kind}s"].append(cell if len(cell) > 1 else cell[kind])
        row["prompt"].append({"role": message["role"], "content": text})
    return row


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_rows_have_the_real_processors_length(family, cli):
    processor = saved_processor(family)
    draw = random.Random(family)
    rows, expected = [], []
    for _ in range(20):
        roles = draw.choice([["user"], ["user"], ["user", "assistant", "user"]])
        sizes = [draw.randint(1, 3) if len(roles) == 1 else 1 for _ in roles]
        messages = [
            {"role": role, "content": [draw_part(draw, family) for _ in range(size)]}
            for role, size in zip(roles, sizes, strict=True)
        ]
        tools = draw.choice([None, None, TOOLS])
        expected.append(real_count(processor, messages, tools))
        row = in_columns(messages) if draw.random() < 0.5 else {"messages": messages}
        rows.append(row | {"tools": tools})
    assert counts(cli, rows) == expected
    assert sum(map(bool, expected)) >= 10


@pytest.mark.parametrize("family", ["InternVL", "LlavaOnevision", "SmolVLM"])
def test_a_processor_that_reads_video_files_itself(family, cli):
    processor = saved_processor(family)
    rows = [asking([{"type": "video", "video": film("mp4", frames)}]) for frames in (9, 20)]
    expected = [real_count(processor, row["messages"]) for row in rows]
    if family == "SmolVLM" and not any(expected):
        pytest.skip("in this version of transformers, it takes no flat list of videos")
    assert all(expected)
    assert counts(cli, rows) == expected


def image_part(size, **options):
    return lambda: {"type": "image", "image": blank(size), **options}


KNOWN = [
    ("Qwen2VL", image_part((1920, 1080)), "max_pixels=1003520", 1222),
    ("Qwen2VL", image_part((1920, 1080)), "max_pixels=12845056", 2691),
    ("Qwen2VL", image_part((1920, 1080), resized_height=280, resized_width=280), "", 100),
    ("Qwen2VL", image_part((140, 140), min_pixels=1003520), "max_pixels=12845056", 1296),
    ("Qwen2VL", image_part((10, 10)), "", 4),
    ("Qwen2VL", lambda: {"type": "video", "video": [blank((448, 448))] * 8}, "", 1024),
    ("Qwen2VL", lambda: {"type": "video", "video": film("mp4", 50, (640, 360), 5)}, "", 2990),
    ("Pixtral", image_part((40, 1500)), "", 162),
    ("Idefics3", image_part((1024, 1024)), "", 2912),  # two line breaks merge
]


@pytest.mark.parametrize(("family", "part", "option", "tokens"), KNOWN)
@pytest.mark.parametrize("subcommand", ["check", "warm"])
def test_known_counts(cli, subcommand, family, part, option, tokens):
    saved_processor(family)
    flags = ["--processor", "model", *(["--processor-option", option] if option else [])]
    report = cli.json(subcommand, "-", *flags, input=jsonl([asking([part()])]))
    assert report["image_tokens"]["largest"] == tokens


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Qwen2VL", {"min_pixels": 200_000, "max_pixels": 250_000}),
        ("Qwen3VL", {"min_pixels": 4096, "max_pixels": 50_000}),
        ("Idefics3", {"do_image_splitting": False}),
        ("InternVL", {"max_patches": 2}),
        ("Gemma3", {"do_pan_and_scan": True}),
        ("Pixtral", {"size": {"longest_edge": 256}}),
    ],
)
def test_the_trainers_options_are_passed_on(cli, family, options):
    if family == "Idefics3" and transformers.__version__ < "5":
        pytest.skip("in this version of transformers, a call ignores that option")
    processor = saved_processor(family)
    row = asking([image_part((1030, 260))()])
    expected = real_count(processor, row["messages"], **options)
    assert expected not in (None, real_count(processor, row["messages"]))
    flags = [f"--processor-option={name}={json.dumps(value)}" for name, value in options.items()]
    assert counts(cli, [row], *flags) == [expected]


def test_an_option_that_the_processor_would_ignore_is_refused(cli):
    saved_processor("Qwen2VL")
    flags = "--processor", "model", "--processor-option", "max_pixel=9"
    assert "no option max_pixel" in cli("check", blank((64, 48)), *flags, code=2)


@pytest.mark.parametrize("subcommand", ["check", "warm"])
def test_a_row_at_the_limit_is_good_and_one_over_it_is_bad(cli, subcommand):
    processor = saved_processor("Qwen2VL")
    row = asking([image_part((280, 280))()])
    length = real_count(processor, row["messages"])
    for flag, limit in (("--max-tokens", length), ("--max-image-tokens", 100)):
        for less, code in ((0, 0), (1, 1)):
            cli(
                subcommand,
                "-",
                "--processor",
                "model",
                flag,
                limit - less,
                input=jsonl([row]),
                code=code,
            )


def test_rows_that_would_fail_in_the_processor_or_are_too_long_are_bad(cli):
    saved_processor("Qwen2VL")
    small = blank((56, 56))
    own = "<|vision_start|><|image_pad|><|vision_end|>"
    good = [asking("What?", images=[small]), asking(f"{own}What?", images=[small])]
    bad = {
        "more <|image_pad|> tokens": asking(own * 2, images=[small]),
        "more <|video_pad|> tokens": asking(f"{own}<|video_pad|>", images=[small]),
        "aspect ratio must be smaller than 200": asking("What?", images=[blank((9000, 40))]),
        "more than 1,000 tokens": asking("What? " * 100_000, images=[small]),
        "cannot be counted": asking("What?", images=["http://127.0.0.1:9/a.png"]),
    }
    Path("d.jsonl").write_text(jsonl([*good, *bad.values()]))
    flags = "--processor", "model", "--max-tokens", 1000, "--good-rows", "good.jsonl"
    report = cli.json("check", "d.jsonl", *flags, code=1)
    for cause, found in zip(bad, report["bad_rows"], strict=True):
        assert cause in found["causes"][0]
    assert Path("good.jsonl").read_text() == jsonl(good)


def test_the_histogram_says_what_each_limit_would_drop(cli):
    saved_processor("Qwen2VL")
    rows = [{"image": blank((28 * side, 28 * side))} for side in (2, 2, 4, 5, 20)]
    report = cli.json("check", "-", "--processor", "model", input=jsonl(rows))
    buckets = [tuple(each.values()) for each in report["image_tokens"]["histogram"]]
    assert buckets == [(4, 2, 3), (16, 1, 2), (32, 1, 1), (512, 1, 0)]
    assert (report["tokens"], report["uncounted"]) == (None, 5)


def test_warm_counts_the_images_that_it_sends(cli):
    saved_processor("Qwen2VL")
    report = cli.json("warm", blank((560, 560)), "--processor", "model", "--max-side", 280)
    assert report["image_tokens"]["largest"] == 100


def test_no_code_that_comes_with_a_processor_runs_unless_the_user_says_so(image, monkeypatch):
    Path("model").mkdir()
    Path("model/mine.py").write_text("open('ran', 'w')\nclass Mine: pass")
    config = {"processor_class": "Mine", "auto_map": {"AutoProcessor": "mine.Mine"}}
    Path("model/processor_config.json").write_text(json.dumps(config))
    monkeypatch.setenv("HF_MODULES_CACHE", "modules")
    for flags in ([], ["--trust-remote-code"]):
        done = subprocess.run(command("check", image, "--processor", "model", *flags), input=b"y\n")
        assert (done.returncode, Path("ran").exists()) == (2, bool(flags))
