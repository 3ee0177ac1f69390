"""AReaL, which encodes each image again for every sample."""

import os
import re
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._encoder import Encoder
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.patching import Original
from dataurl_cache.tools.run.programs.png_savers import is_plain_rgb, replace

KNOWN = {"image2base64": "c8a4c8cbb2625b84"}
_PLAIN = re.compile(r"[\w@%+=:./-]*")


def patch(module: ModuleType) -> None:
    if module.__name__.endswith(".launcher"):
        _reach_workers(module)
    else:
        replace("AReaL", module, KNOWN, _replacement)


def _reach_workers(launching: ModuleType) -> None:
    """Its Slurm launcher gives workers only the variables that it lists, unquoted, with commas."""
    if not any(each.endswith("launcher.slurm") for each in sys.orig_argv):
        return
    ours = {name: text for name, text in os.environ.items() if name.startswith("DATAURL_CACHE_")}
    listed = getattr(launching, "BASE_ENVIRONS", None)
    has_hook = Path(sysconfig.get_path("purelib"), "dataurl_cache.pth").exists()
    if isinstance(listed, dict) and has_hook and all(map(_PLAIN.fullmatch, ours.values())):
        listed.update(ours)
    else:
        tally.announce(
            "AReaL's Slurm workers are NOT patched. Install dataurl-cache in AReaL's own "
            "environment, and use no setting with a comma or a space in it."
        )


def _replacement(encoder: Encoder, original: Original, images: Any) -> Any:
    each = [images] if isinstance(images, Image.Image) else images
    if not isinstance(each, list | tuple) or not all(map(is_plain_rgb, each)):
        return original()
    return [encoder.encode_base64(image)[1] for image in each]
