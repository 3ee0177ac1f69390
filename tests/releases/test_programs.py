"""A program that was written against a release keeps working."""

import inspect
import pickle

import dataurl_cache
from dataurl_cache import (
    Encoder,
    Stats,
    default_encoder,
    encode_images_in_examples,
    normalize_media_in_examples,
)
from support import TESTS, pixels, run_python


def test_the_public_surface():
    assert set(dataurl_cache.__all__) == {
        *("Encoder", "Stats", "default_encoder", "patch_nemo_rl"),
        *("encode_images_in_examples", "normalize_media_in_examples"),
        "NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS",
    }
    assert dataurl_cache.NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS == 8
    assert {each.default for each in inspect.signature(Encoder).parameters.values()} == {None}
    assert default_encoder() is default_encoder()


def test_what_the_first_release_pickled_still_works(image, monkeypatch):
    """The stored pickle is never to be made again. Its encoder has `max_pixels=96`."""
    encoder, stats, *functions = pickle.loads((TESTS / "data" / "v1" / "objects.pkl").read_bytes())
    assert functions == [encode_images_in_examples, normalize_media_in_examples, default_encoder]
    assert stats == Stats(encoded=3)
    assert repr(encoder) == repr(
        Encoder("/nowhere/cache", read_only=True, max_pixels=96, pixels="stored")
    )
    assert pixels(encoder.encode(image))[0] == (12, 8)


def test_the_functions_that_the_second_release_pickled_load_in_a_new_process():
    script = """
        import pickle
        pickles = (f"cdataurl_cache._nemo.patch\\n{name}\\n.".encode() for name in paths)
        print(json.dumps([pickle.loads(each).__name__ for each in pickles]))
    """
    names = ["patch_nemo_rl", "resolve_to_image"]
    assert run_python(script, *names)[0] == names
