"""What the tools need to encode: the settings, the engine, and what it makes of an image."""

from dataurl_cache import _tally as tally
from dataurl_cache._engine import Engine
from dataurl_cache._hook.dataurl_cache_patching import tell
from dataurl_cache._imaging.checking import is_one_colour, shows_a_picture
from dataurl_cache._imaging.notes import notes_of
from dataurl_cache._imaging.opening import load_plugins
from dataurl_cache._imaging.reading import file_in, limits_broken_by, pixels_in
from dataurl_cache._imaging.recipe import Recipe
from dataurl_cache._imaging.render import render
from dataurl_cache._machine import usable_cpus
from dataurl_cache._routes import Result
from dataurl_cache._settings import RECIPE_SETTINGS, Settings, variable_of

__all__ = [
    "RECIPE_SETTINGS",
    "Engine",
    "Recipe",
    "Result",
    "Settings",
    "file_in",
    "is_one_colour",
    "limits_broken_by",
    "load_plugins",
    "notes_of",
    "pixels_in",
    "render",
    "shows_a_picture",
    "tally",
    "tell",
    "usable_cpus",
    "variable_of",
]
