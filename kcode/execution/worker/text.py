"""Makes what a program wrote fit to show."""


def clipped(text: str, most: int) -> str:
    """At most that many characters, from both ends.

    >>> clipped("abcdefghijklmnopqrstuvwxyz", 13)
    'abc [...] xyz'
    """
    half = (most - 7) // 2
    return f"{text[:half]} [...] {text[-half:]}" if text[most:] else text


def printable(text: str) -> str:
    """With a space for each control character other than a line feed or a tab."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else " " for c in text)
