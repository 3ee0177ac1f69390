import weakref

from dataurl_cache.cache.shelves import Memory, Shelf


def hits_in_turn(memory, keys):
    return sum(bool(memory.get(key) or (memory.put(key, 1, 200) and False)) for key in keys)


def test_a_batch_that_is_too_large_keeps_what_fits_and_gives_way_to_the_next():
    memory = Shelf(Memory(60 * 1000))
    assert [hits_in_turn(memory, range(80)) for _ in range(3)] == [0, 60, 60]
    assert [hits_in_turn(memory, range(100, 150)) for _ in range(2)] == [0, 50]
    assert [hits_in_turn(memory, range(50)) for _ in range(3)][-1] == 50


def test_in_a_second_epoch_each_image_of_a_batch_that_fits_is_made_once():
    memory = Shelf(Memory(60 * 1000))
    for _ in range(2):
        for first in (0, 50, 100):
            assert hits_in_turn(memory, [*range(first, first + 50)] * 4) == 150


def test_an_item_is_served_until_it_expires(clock):
    memory = Shelf(Memory(1000))
    memory.put("key", "item", 200, expires=clock() + 60)
    assert memory.get("key") == "item"
    clock.advance(61)
    assert memory.get("key") is None


def test_it_says_whether_an_item_was_kept():
    memory = Shelf(Memory(1000))
    kept = [
        memory.put(*each) for each in [("a", 1, 201), ("a", 1, 200), ("b", 1, 200), ("a", 1, 200)]
    ]
    assert kept == [False, True, True, False]


def test_nothing_holds_the_key_of_what_has_been_dropped():
    class Prompt:
        pass

    memory, prompt = Shelf(Memory(1000)), Prompt()
    memory.put(prompt, 1, 200)
    is_held = weakref.ref(prompt)
    del prompt
    memory.put("another", 1, 200)
    assert is_held() is None


def test_shelves_share_the_limit_and_may_have_a_lower_one():
    small, other = Shelf(memory := Memory(10_000), 3000), Shelf(memory)
    hits_in_turn(small, range(5))
    assert len(small) == 3
    hits_in_turn(other, range(9))
    assert (len(small), len(other), small.get(4)) == (1, 9, 1)
    memory.limit = 2000
    memory.shrink()
    assert (small.get(4), other.get(8), memory.held()) == (1, 1, 2000)
