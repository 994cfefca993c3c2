import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import SEEDS

EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), max_size=3)


@pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)
@settings(max_examples=400)
@given(data=st.data())
def test_a_parser_refuses_what_it_cannot_read(target, data):
    sample = bytearray(data.draw(st.sampled_from(SEEDS[target]) | st.binary(max_size=80)))
    for where, removed, inserted in data.draw(EDITS):
        at = int(where * len(sample))
        sample[at : at + removed] = inserted
    target(bytes(sample))
