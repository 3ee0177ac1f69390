"""A job cannot tell that it is under `run`, whichever processor it uses, and however."""

import pytest

from dataurl_cache.tools.run.programs.transformers.families import FAMILIES
from support.differential import assert_mostly_shared, assert_same_under_run

pytestmark = pytest.mark.timeout(1200)


def test_every_image_processor():
    figures = assert_same_under_run("processor", "images", 2)
    assert_mostly_shared(figures, "transformers, processors")


def test_the_families_whose_batches_are_split():
    figures = assert_same_under_run("processor", "images", 6, *FAMILIES)
    assert_mostly_shared(figures, "transformers, processors")


def test_processors_that_take_a_value_for_each_image():
    assert_same_under_run("processor", "images", 12, "pix2struct", "vitpose", "vitmatte")


def test_alarms():
    assert_same_under_run("processor", "alarms", 30, "qwen2_vl", "pixtral")


def test_every_video_processor():
    figures = assert_same_under_run("processor", "videos", 3)
    assert_mostly_shared(figures, "transformers, video processors")


def test_video_files():
    figures = assert_same_under_run("video", "files", 40)
    assert_mostly_shared(figures, "qwen_vl_utils, videos", "torchcodec, video decodes")
