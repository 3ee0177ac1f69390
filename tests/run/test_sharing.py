"""The parts of sharing, on values that no real processor gives at present."""

import dataclasses
import enum
import sys
import threading
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dataurl_cache.tools.run.programs.transformers import batches, families
from dataurl_cache.tools.run.sharing import Unshareable, code, content_keys
from dataurl_cache.tools.run.sharing.code import Code
from dataurl_cache.tools.run.sharing.copies import Arguments, copy_of, size_of
from support import noise

Size = dataclasses.make_dataclass("Size", ["side"])
Filter = enum.IntEnum("Filter", ["A", "B"])
GRID = np.arange(6, dtype="u1").reshape(2, 3)


def distinct_values():
    return [
        *(None, True, 1, 1.0, np.float32(1), Filter.A, Filter.B, "1", b"1", Size(1), Size(2)),
        *("a" * 200, "a" * 199 + "b", b"a" * 200, [1], (1,), {"a": 1}, {"a": 2}, {"b": 1}),
        *(GRID, GRID + 1, GRID.view("i1"), GRID.reshape(3, 2), np.asfortranarray(GRID)),
        *(noise(1), noise(2), noise(1).convert("L"), noise(1).convert("L").convert("P")),
    ]


def test_keys_are_equal_only_for_equal_values():
    first, again = (list(map(content_keys.key_of, distinct_values())) for _ in range(2))
    assert first == again
    assert len(set(first)) == len(first)


def test_a_long_text_is_described_briefly():
    assert len(repr(content_keys._described("a" * 10_000))) < 100


@pytest.mark.parametrize("value", [object(), {1}, np.array(["a"]), len], ids=type)
def test_a_value_that_cannot_be_compared_has_no_key(value):
    with pytest.raises(Unshareable):
        content_keys.key_of([value])


def test_a_copy_shares_nothing_that_can_change():
    result = UserDict(rows=[GRID.copy()], more={"sizes": ([1, 2],)})
    kept = Arguments().copy_to_keep(result)
    for each in (result, copy_of(kept)):
        each["rows"][0] += 1
        each["more"]["sizes"][0].clear()
    assert (kept["rows"][0].tolist(), kept["more"]) == (GRID.tolist(), {"sizes": ([1, 2],)})
    assert 1 << 20 < size_of(UserDict(rows=[np.zeros(1 << 20, "u1")])) < 1.01 * (1 << 20)


@pytest.mark.parametrize("value", [{1}, np.array([[]], object), GRID[::-1]], ids=range(3))
def test_a_result_that_cannot_be_copied_exactly_is_not_kept(value):
    with pytest.raises(Unshareable):
        copy_of([value])


def test_a_result_that_holds_an_argument_holds_each_callers_own():
    first, second = Size(1), Size(1)
    kept = Arguments([first]).copy_to_keep({"sizes": (first,)})
    assert Arguments([second]).copy_to_hand_out(kept)["sizes"][0] is second
    with pytest.raises(Unshareable):
        Arguments([first, first]).copy_to_keep([first])


UNJOINABLE = {
    "no BatchFeature": lambda numbers: {"rows": np.zeros((len(numbers), 2))},
    "a value without rows": lambda numbers: UserDict(rows=np.array(len(numbers))),
    "a value of another type": lambda numbers: UserDict(rows="a" * len(numbers)),
    "rows that depend on the batch": lambda numbers: UserDict(rows=np.zeros((3, 1 + numbers[0]))),
}


@pytest.mark.parametrize("process", UNJOINABLE.values(), ids=UNJOINABLE)
def test_a_result_of_an_unknown_form_is_not_put_together(process):
    with pytest.raises(Unshareable):
        families.end_to_end([process([0]), process([1])])
    with pytest.raises(Unshareable):
        families.with_rows_repeated(process([0, 1]), [0, 1, 0])


def test_a_way_is_used_only_if_it_gives_what_the_processor_does():
    def padding(images):
        return UserDict(widths=[max(each.width for each in images)] * len(images))

    def numbering(images):
        return UserDict(places=list(range(len(images))))

    assert batches._try_layouts(padding, is_nested=False) is families.Layout.PADDED_IMAGES
    assert batches._try_layouts(numbering, is_nested=False) is None


LIBRARY = """
import draws

class Size:
    def __getitem__(self, key):
        return {in_an_operator}

    def unused(self):
        return draws.random()

def process():
    return Size()[0]
"""


@pytest.mark.parametrize(("body", "unknown"), [("1", None), ("draws.random()", "draws")])
def test_special_methods_are_followed_and_unnamed_ones_are_not(body, unknown, monkeypatch):
    """A module stands for torchvision, whose code is followed without a check of its files."""
    monkeypatch.setitem(sys.modules, "draws", type(sys)("draws"))
    library = {"__name__": "torchvision.transforms"}
    exec(LIBRARY.format(in_an_operator=body), library)
    assert Code(library["process"]).unknown == unknown


def test_threads_that_look_at_new_code_at_once_get_one_key(monkeypatch):
    together = threading.Barrier(4)
    build = code.Code
    monkeypatch.setattr(code, "Code", lambda *given: (together.wait(), build(*given))[1])
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(code.code_of, [lambda: None] * 4))) == 1
