import weakref

from hypothesis import given
from hypothesis import strategies as st

from authority.core.dispatch.priority_queue import PriorityQueue


@given(st.lists(st.tuples(st.sampled_from(["put", "discard", "pop"]), st.sampled_from("abcde"), st.integers(0, 3))))
def test_the_lowest_key_comes_first_and_equals_keep_their_order(moves):
    queue, keys = PriorityQueue(), {}
    for move, item, key in moves:
        if move == "pop":
            due = min((one for one in keys if keys[one] <= key), key=keys.get, default=None)
            assert queue.pop_until(key) == due
            keys.pop(due, None)
        elif move == "put":
            queue.put(item, key)
            keys.pop(item, None)
            keys[item] = key
        else:
            queue.discard(item)
            keys.pop(item, None)
        first = min(keys, key=keys.get, default=None)
        assert queue.first() == first
        assert queue.peek_until(key, 9) == sorted((one for one in keys if keys[one] <= key), key=keys.get)
        assert queue.entries.keys() == keys.keys()


def test_a_withdrawn_item_is_freed_at_once_and_not_with_thousands_of_others():
    class Item:
        pass

    queue, item = PriorityQueue(), Item()
    queue.put(Item(), 1)
    queue.put(item, 2)
    queue.discard(item)

    watched = weakref.ref(item)
    del item
    assert watched() is None
