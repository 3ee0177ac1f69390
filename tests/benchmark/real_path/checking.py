"""What reaches vLLM's engine must be what stock vLLM would give it."""

import json
import sys
from collections import Counter
from pathlib import Path

from PIL import Image, ImageOps


def awkward_prompts(png, jpeg, chart):
    """Each a list of paths: one of each kind, a turned JPEG, alpha, and several images a prompt."""
    with Image.open(jpeg) as photo, Image.open(chart) as drawing:
        (exif := Image.Exif())[0x0112] = 6
        photo.crop((0, 0, 900, 600)).save("turned.jpg", exif=exif)
        (lines := Image.new("RGBA", drawing.size)).putalpha(ImageOps.invert(drawing.convert("L")))
        lines.transpose(Image.Transpose.ROTATE_180).save("clear.png")
        drawing.putalpha(photo.convert("L").resize(drawing.size))
        drawing.save("alpha.png")
    singles = png, jpeg, chart, "turned.jpg", "alpha.png", "clear.png"
    return [*([each] for each in singles), [jpeg, chart, png], [png, png]]


def engine_inputs(send):
    """What the engines get while `send` runs. Its requests must have `max_tokens=5`."""
    Path("engine-inputs").write_text("")
    send()
    return [json.loads(line) for line in Path("engine-inputs").read_text().splitlines()]


def compare(name, found, expected, prompts):
    digests = Counter(each["digest"] for each in found)
    if digests != Counter(each["digest"] for each in expected) or len(digests) != prompts:
        sys.exit(f"{name}: the engine got other inputs than from stock")
    hashes = [(each["replica"], one) for each in found for one in each["hashes"]]
    if len(set(hashes)) != len(hashes):
        sys.exit(f"{name}: requests share an image's hash, which stock vLLM's do not")
