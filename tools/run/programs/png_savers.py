"""Replace a function that saves an image as a PNG, by one that sends the very same pixels."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._encoder import Encoder
from dataurl_cache._imaging.borrowed import load_borrowed
from dataurl_cache.cache.keys import digest_of
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.patching import CannotPatch, install
from dataurl_cache.tools.run.programs.encoder import encoder_for


def replace(
    program: str, module: ModuleType, known: dict[str, str], ours: Callable[..., Any]
) -> None:
    """`known` has the fingerprints of the function to replace and then of its helpers, by name.

    `ours` takes an encoder and the `Original` call before the function's own arguments.
    """
    for name, expected in known.items():
        if not hasattr(module, name) or fingerprint(getattr(module, name)) != expected:
            raise CannotPatch(
                f"this version's {module.__name__}.{name} is not the one that we know. "
                "Upgrade dataurl-cache, or use the version that its manual lists."
            )
    install(program, module, next(iter(known)), partial(ours, exact_encoder_for(program)))
    tally.note_patched(program)


def exact_encoder_for(program: str) -> Encoder:
    """An encoder that makes plain PNG data URLs, whatever the user has set for pixels and form."""
    limits = dict.fromkeys(("max_pixels", "max_side", "max_bytes"), 0)
    return encoder_for(program, format="png", pixels="stored", send="inline", **limits)


def is_plain_rgb(image: object) -> bool:
    """Whether Pillow's PNG of it would be 8-bit RGB and opaque, as ours is."""
    if not isinstance(image, Image.Image):
        return False
    return image.mode == "RGB" and all(image.size) and "transparency" not in image.info


def as_rgb(image: Image.Image) -> Image.Image:
    load_borrowed(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def fingerprint(function: Any) -> str:
    [tree] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(tree, ast.FunctionDef)
    return fingerprint_of(tree)


def fingerprint_of(tree: ast.FunctionDef) -> str:
    """A hash of a function's code, whatever its comments, docstring, annotations and layout."""
    arguments = [each.arg for each in ast.walk(tree.args) if isinstance(each, ast.arg)]
    defaults = [each for each in (*tree.args.defaults, *tree.args.kw_defaults) if each]
    body = tree.body if ast.get_docstring(tree) is None else tree.body[1:]
    code = " ".join([*arguments, *map(ast.unparse, [*tree.decorator_list, *defaults, *body])])
    return digest_of(code.encode())[:16]
