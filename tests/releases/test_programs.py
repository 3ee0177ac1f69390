"""A program that was written against a release keeps working."""

import inspect

import dataurl_cache
from dataurl_cache import Encoder, default_encoder


def test_the_public_surface():
    assert set(dataurl_cache.__all__) == {
        *("Encoder", "Stats", "default_encoder", "patch_nemo_rl"),
        *("encode_images_in_examples", "normalize_media_in_examples"),
        "NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS",
    }
    assert dataurl_cache.NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS == 8
    assert {each.default for each in inspect.signature(Encoder).parameters.values()} == {None}
    assert default_encoder() is default_encoder()
