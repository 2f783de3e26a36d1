from hypothesis import given
from hypothesis import strategies as st

from kcode.judging.overlap import found_in

TEXTS = st.lists(st.sampled_from(["a" * 30, "b" * 30, " "]), max_size=4).map("".join)


@given(st.lists(TEXTS), st.dictionaries(st.text("xyz", max_size=2), st.lists(TEXTS, max_size=2)))
def test_shared_and_nested_passages_are_found_as_a_slow_loop_finds_them(texts, passages):
    def is_found(passage):
        passage = passage.replace(" ", "")
        return len(passage) >= 50 and any(passage in text.replace(" ", "") for text in texts)

    expected = [key for key, own in passages.items() if any(map(is_found, own))]
    assert found_in(texts, passages) == expected
