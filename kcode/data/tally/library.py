"""Chains of steps on a list of whole numbers: `Tally([3, 9, 5]).above(4).total()` is 14."""

# This file is the prelude of every task, so it imports nothing and runs on Python 3.9.


class Tally:
    """A step returns a new `Tally`. `items` and the methods after it end a chain."""

    def __init__(self, values: list[int]) -> None:
        self._values = list(values)

    def above(self, n: int) -> "Tally":
        """Keeps values > n."""
        return Tally([x for x in self._values if x > n])

    def below(self, n: int) -> "Tally":
        """Keeps values < n."""
        return Tally([x for x in self._values if x < n])

    def without(self, n: int) -> "Tally":
        """Drops values == n."""
        return Tally([x for x in self._values if x != n])

    def even(self) -> "Tally":
        """Keeps even values."""
        return Tally([x for x in self._values if x % 2 == 0])

    def odd(self) -> "Tally":
        """Keeps odd values."""
        return Tally([x for x in self._values if x % 2])

    def unique(self) -> "Tally":
        """Drops duplicates."""
        return Tally(list(dict.fromkeys(self._values)))

    def first(self, n: int) -> "Tally":
        """Keeps the first n."""
        return Tally(self._values[:n])

    def last(self, n: int) -> "Tally":
        """Keeps the last n."""
        return self.reverse().first(n).reverse()

    def skip(self, n: int) -> "Tally":
        """Drops the first n."""
        return Tally(self._values[n:])

    def sort(self) -> "Tally":
        """Sorts ascending."""
        return Tally(sorted(self._values))

    def reverse(self) -> "Tally":
        """Reverses."""
        return Tally(self._values[::-1])

    def add(self, n: int) -> "Tally":
        """Adds n to each."""
        return Tally([x + n for x in self._values])

    def multiply(self, n: int) -> "Tally":
        """Multiplies each by n."""
        return Tally([x * n for x in self._values])

    def square(self) -> "Tally":
        """Squares each."""
        return Tally([x * x for x in self._values])

    def items(self) -> list[int]:
        """The list."""
        return list(self._values)

    def total(self) -> int:
        """The sum."""
        return sum(self._values)

    def count(self) -> int:
        """The length."""
        return len(self._values)

    def largest(self) -> int:
        """The maximum."""
        return max(self._values)

    def smallest(self) -> int:
        """The minimum."""
        return min(self._values)
