"""What `warm` and `ls` say of images that a model may refuse, and photos from phones."""

import os
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from support import fresh_run, noise, photo, pixels, run_python, saved

SQUARE = noise(size=(28, 28))


def frames(format):
    return saved(SQUARE, format, save_all=True, append_images=[noise(1, (28, 28))])


def floats(most):
    return saved(Image.fromarray(np.linspace(0, most, 900, dtype="f").reshape(30, 30)), "TIFF")


CASES = {
    "28 pixels": (saved(SQUARE), []),
    "27 pixels": (saved(noise(size=(300, 27))), ["tiny"]),
    "200 to 1": (saved(Image.new("L", (28, 5600))), []),
    "over 200 to 1": (saved(Image.new("L", (28, 5601))), ["thin"]),
    **{format: (frames(format), ["frames"]) for format in ("GIF", "PNG", "WEBP", "TIFF", "MPO")},
    "one frame": (saved(SQUARE, "GIF"), []),
    "floats to 1": (floats(1), ["clipped"]),
    "floats to 1000": (floats(1000), ["clipped"]),
    "floats to 255": (floats(255), []),
}


@pytest.mark.parametrize("format", ["png", "auto"])
@pytest.mark.parametrize("case", CASES)
def test_notes(cli, case, format, warnings):
    data, notes = CASES[case]
    Path("a.png").write_bytes(data)
    for _ in range(2):
        report = cli.json("warm", "a.png", "--format", format)
        assert [each["note"] for each in report["notes"]] == notes
    assert cli.json("ls", "--format", format)[0]["notes"] == notes
    assert "encoded" not in fresh_run(["a.png"], format=format)
    assert not any(each.startswith(("tiny", "thin")) for each in warnings())


def test_a_gif_whose_second_frame_is_cut_still_gives_its_first(encoder):
    data = frames("GIF")
    for length in range(len(data) // 2 + 100, len(data), 7):
        assert pixels(encoder.encode(data[:length])) == pixels(data)


def test_tiny_is_of_the_image_as_it_is_sent(cli):
    photo((300, 60)).save("a.png")
    assert "a.png: tiny" in cli("warm", "a.png", "--max-side", "100")


def test_the_summary_gives_the_largest_url_and_the_longest_side(cli, encoder):
    noise(size=(60, 60)).save("heavy.png")
    Image.new("RGB", (40, 1200)).save("long.png")
    length = len(encoder.encode("heavy.png"))
    report = cli.json("warm", "long.png", "heavy.png")
    assert report["largest_url"] == {"source": "heavy.png", "bytes": length}
    assert report["longest_side"] == {"source": "long.png", "pixels": 1200}
    assert cli("warm", "long.png", "heavy.png").splitlines()[2:] == [
        f"Largest URL: {length:,} bytes (heavy.png)",
        "Longest side: 1,200 pixels (long.png)",
    ]


@pytest.fixture
def heic():
    os.mkdir("phone")
    pillow_heif.from_pillow(photo((96, 64))).save("phone/a.HEIC")
    return "phone/a.HEIC"


def test_heic_works_everywhere_and_the_hosts_pillow_is_not_changed(heic, encoder, cli):
    assert cli.json("warm", "phone", "--strict")["encoded"] == 1
    expected = pixels(pillow_heif.open_heif(heic).to_pillow())
    assert pixels(encoder.encode(heic)) == pixels(encoder.decode(heic)) == expected
    assert cli.json("warm", heic)["cached"] == 1
    cli("ls", "--sheet", "sheet.png")
    cli("show", heic, "--max-side", "30", "--save", "small.png")
    assert cli.json("verify", "--deep")["unchecked"] == 0
    with pytest.raises(Image.UnidentifiedImageError):
        Image.open(heic)
    with pytest.raises((OSError, ValueError, EOFError), match="300 bytes"):
        encoder.encode(Path(heic).read_bytes()[:300])


def test_without_the_extra_it_is_named_and_a_trainers_entries_are_unchecked(heic):
    trainer = "import pillow_heif; pillow_heif.register_heif_opener(); fresh_run(paths)"
    run_python(trainer, heic)
    script = """
        from dataurl_cache.tools.cli import app
        sys.stdout = sys.stderr
        for subcommand in ("verify --deep", f"warm {paths[0]} --cache-dir new", "warm phone"):
            app([*subcommand.split(), "--json"], standalone_mode=False)
        Encoder().encode(paths[0])
    """
    _, output = run_python(script, heic, first="import sys; sys.modules['pillow_heif'] = None")
    assert '"damaged": 0, "unchecked": 1' in output
    assert output.count("needs the extra dataurl-cache[heif]") == 2
