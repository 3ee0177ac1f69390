"""`warm --processor`, against the real processors of five families."""

from pathlib import Path

import pytest
import tokenizers
import transformers
from PIL import Image

from support import jsonl, noise

SIZES = (64, 48), (500, 333), (1030, 260), (300, 1400), (29, 31)
MARKS = {
    "image_token": "<image>",
    "video_token": "<video>",
    "boi_token": "<start>",
    "eoi_token": "<end>",
    "start_image_token": "<img>",
    "end_image_token": "</img>",
    "context_image_token": "<image>",
}
FAMILIES = {
    "Qwen2VL": ("Qwen2VL", True, {}),
    "SmolVLM": ("SmolVLM", True, {}),
    "InternVL": ("GotOcr2", True, {}),
    "Gemma3": ("Gemma3", False, {}),
    "LlavaOnevision": ("LlavaOnevision", True, {"num_image_tokens": 729}),
}


def saved_processor(family):
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    model = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(letters)}, []))
    model.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    needs_its_own = family == "Qwen2VL" and transformers.__version__ < "5"
    base = (
        transformers.Qwen2TokenizerFast if needs_its_own else transformers.PreTrainedTokenizerFast
    )
    tokenizer = base(tokenizer_object=model, pad_token="<pad>", extra_special_tokens=MARKS)
    images, has_videos, options = FAMILIES[family]
    parts = {"image_processor": getattr(transformers, f"{images}ImageProcessor")()}
    if has_videos:
        parts["video_processor"] = getattr(transformers, f"{family}VideoProcessor")()
    kind = getattr(transformers, f"{family}Processor")
    kind(tokenizer=tokenizer, **parts, **options).save_pretrained("model")
    return transformers.AutoProcessor.from_pretrained("model")


@pytest.mark.parametrize("family", FAMILIES)
def test_the_count_is_the_real_processors(family, cli):
    processor = saved_processor(family)
    token = processor.tokenizer.convert_tokens_to_ids("<image>")
    mark = "<start>" if family == "Gemma3" else processor.image_token
    for size in SIZES:
        noise(size=size).save("a.png")
        result = processor(text=[mark], images=[[Image.open("a.png")]])
        expected = list(result["input_ids"][0]).count(token)
        assert (
            cli.json("warm", "a.png", "--processor", "model")["image_tokens"]["largest"] == expected
        )
        assert expected


def test_rows_that_are_too_long_or_refused_are_bad_rows(cli):
    saved_processor("Qwen2VL")
    for name, size in {"small": (56, 56), "large": (560, 560), "thin": (9000, 40)}.items():
        noise(size=size).save(name, "PNG")
    good = [{"image": "small"}] * 3
    Path("d.jsonl").write_text(jsonl([*good, {"images": ["large", "small"]}, {"image": "thin"}]))
    flags = "--processor", "model", "--max-image-tokens", 400, "--good-rows", "good.jsonl"
    report = cli.json("warm", "d.jsonl", *flags, code=1)
    spread = {"median": 4, "p99": 404, "largest": 404, "file": "d.jsonl", "line": 4}
    assert report["image_tokens"] == spread
    assert [each["line"] for each in report["failed"]] == [4, 5]
    assert "aspect ratio must be smaller than 200" in report["failed"][1]["error"]
    assert Path("good.jsonl").read_text() == jsonl(good)
    scaled = cli.json("warm", "large", "--processor", "model", "--max-side", 280)
    assert scaled["image_tokens"]["largest"] == 100
