"""What is wanted of an image, for which audience, and what became of that request."""

import copy
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

from dataurl_cache._imaging.notes import READERS_DIFFER
from dataurl_cache._imaging.recipe import DEFAULT_SWITCHES, Recipe, Switches, switches_now
from dataurl_cache._imaging.render import is_rgb_png, render
from dataurl_cache._settings import Settings
from dataurl_cache._sources.base import Snapshot, Source
from dataurl_cache._sources.encoded import DataUrl, Encoded
from dataurl_cache.cache.interruptions import is_interruption
from dataurl_cache.cache.keys import ContentKey
from dataurl_cache.cache.records import Entry, Facts
from dataurl_cache.cache.tiers import Miss, Wanted


@dataclass(frozen=True)
class Audience:
    """Who gets a URL, and so which recipes may make it.

    For rows that is one recipe, because a trainer reads the file too and must see the same pixels.
    In messages the URL takes the place of the file, and unset settings then keep more of it.
    """

    recipe: Recipe
    original: Recipe | None = None
    """The recipe that keeps alpha, orientation and depth, since the server would apply them."""
    of_rows: Recipe | None = None
    """The recipe for rows. Its entry serves messages too, unless it has made a PNG of a JPEG."""
    _wanted: dict[Switches, Wanted] = field(default_factory=dict, compare=False)

    @classmethod
    def for_rows(cls, settings: Settings) -> Self:
        return cls(settings.recipe)

    @classmethod
    def for_messages(cls, settings: Settings) -> Self:
        rows = settings.recipe
        return cls(
            replace(rows, format=settings.format or "auto"),
            None if settings.pixels else replace(rows, pixels="original"),
            None if settings.format else rows,
        )

    def wanted(self) -> Wanted:
        """The names of the recipes whose entries may serve, each with its test of an entry."""
        switches = switches_now()
        if switches not in self._wanted:
            tests: list[tuple[Recipe | None, Callable[[Facts], bool]]] = [
                (self.recipe, self._keeps_what_matters),
                (self.original, any_entry),
                (self.of_rows, self._may_be_a_png),
            ]
            wanted = {}
            for recipe, will_do in tests:
                if recipe:
                    wanted.update(dict.fromkeys(recipe.names(switches).accepted, will_do))
            self._wanted[switches] = wanted
        return self._wanted[switches]

    def accepts(self, entry: Entry) -> bool:
        will_do = self.wanted().get(entry.key.recipe)
        return will_do is not None and will_do(entry.facts)

    def encode(self, snapshot: Snapshot) -> Entry:
        recipe = self.recipe
        switches = switches_now()
        content = snapshot.content
        # A render may change the pixels that it is given, which a second one would need.
        may_render_twice = self.original is not None
        if may_render_twice and not isinstance(content, bytes):
            url, facts = render(content.copy(), recipe)
        else:
            url, facts = render(content, recipe)
        if self.original and not self._keeps_what_matters(facts):
            recipe = self.original
            url, facts = render(content, recipe)
        elif self.of_rows and self._may_be_a_png(facts) and is_rgb_png(url):
            recipe = self.of_rows  # that recipe makes the very same URL
        # Another thread may have changed Pillow's switches during the render.
        names = recipe.names(None if switches == DEFAULT_SWITCHES else switches)
        return Entry(ContentKey(snapshot.digest, names.own), url, facts)

    def _keeps_what_matters(self, facts: Facts) -> bool:
        return self.original is None or READERS_DIFFER.isdisjoint(facts.notes)

    def _may_be_a_png(self, facts: Facts) -> bool:
        return self._keeps_what_matters(facts) and facts.source_format not in ("JPEG", "MPO")


class Request(NamedTuple):
    """One image to fetch. If it is encoded already, it keeps its bytes whatever the audience."""

    image: Source | Encoded
    audience: Audience
    keep: bool = True
    """If not, only memory is used, and the store is neither read nor written."""


def any_entry(facts: Facts) -> bool:
    return True


Route = Literal["memory_hits", "disk_hits", "content_hits", "encoded"]


@dataclass(slots=True)
class Result:
    """What became of a request. A hit has an entry, a miss has its reasons, a failure an error."""

    request: Request
    entry: Entry | None = None
    route: Route = "encoded"
    misses: tuple[Miss, ...] = ()
    """Why the cheaper routes did not serve it."""
    snapshot: Snapshot | None = None
    """The source's content, if a look-up had to read it."""
    reference: str | None = None
    error: Exception | None = None
    place: int = 0
    """Its index among the results of its call."""

    @property
    def is_open(self) -> bool:
        return self.entry is None and self.error is None

    def take(self, found: Entry | Miss, route: Route) -> None:
        """Note what a look-up has found."""
        if isinstance(found, Miss):
            self.misses += (found,)
        else:
            self.entry = found
            self.route = route

    def catching(self) -> "_Catching":
        """A block whose error becomes this result's, with the image's name in it."""
        return _Catching(self)

    @property
    def failure(self) -> Exception | None:
        """A data URL that is not valid fails no call. It stays, for its server to judge."""
        return None if isinstance(self.request.image, DataUrl) else self.error

    @property
    def digest(self) -> str | None:
        """Of the image's content, if that is known."""
        known = self.snapshot or (self.entry and self.entry.key)
        return known.digest if known else None

    def url(self) -> str:
        image = self.request.image
        if isinstance(image, DataUrl):
            return self.reference or image.url
        return self.reference or self.good_entry().url

    def good_entry(self) -> Entry:
        if self.entry is None:
            # A copy, since the error itself would form a cycle with the frames that hold us.
            raise copy.copy(self.error or RuntimeError("it was not tried after an earlier failure"))
        return self.entry


class Call:
    """Tells the threads that work for one caller which requests are still worth their work."""

    def __init__(self, future: Future[Any] | None = None, *, fail_fast: bool = False) -> None:
        self._future = future
        self._fail_fast = fail_fast
        self._failed_places: list[int] = []

    def note(self, result: Result) -> None:
        if self._fail_fast and result.failure:
            self._failed_places.append(result.place)

    def wants(self, result: Result) -> bool:
        """Those before a failure are still wanted, since the caller gets the first error."""
        if self._future and self._future.cancelled():
            return False
        return not self._failed_places or result.place <= min(self._failed_places)


class _Catching:
    def __init__(self, result: Result) -> None:
        self._result = result

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or is_interruption(error):
            return False
        result = self._result
        result.entry = None
        result.snapshot = None
        result.error = result.request.image.named(error)
        return True
