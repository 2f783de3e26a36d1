from hypothesis import strategies as st

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=4,
)


def joined(*pieces, most=10):
    """Text made of the pieces that matter to a parser, which random characters would not hit."""
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)
