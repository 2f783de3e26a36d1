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

    def evens(self) -> "Tally":
        """Keeps even values."""
        return Tally([x for x in self._values if x % 2 == 0])

    def odds(self) -> "Tally":
        """Keeps odd values."""
        return Tally([x for x in self._values if x % 2])

    def once(self) -> "Tally":
        """Drops duplicates."""
        return Tally(list(dict.fromkeys(self._values)))

    def squeeze(self) -> "Tally":
        """Drops a value equal to the one before."""
        return Tally([x for i, x in enumerate(self._values) if not i or x != self._values[i - 1]])

    def head(self, n: int) -> "Tally":
        """Keeps the first n."""
        return Tally(self._values[:n])

    def tail(self, n: int) -> "Tally":
        """Keeps the last n."""
        return self.flip().head(n).flip()

    def skip(self, n: int) -> "Tally":
        """Drops the first n."""
        return Tally(self._values[n:])

    def chop(self, n: int) -> "Tally":
        """Drops the last n."""
        return self.flip().skip(n).flip()

    def thin(self) -> "Tally":
        """Keeps every other value, from the first."""
        return Tally(self._values[::2])

    def rising(self) -> "Tally":
        """Sorts ascending."""
        return Tally(sorted(self._values))

    def falling(self) -> "Tally":
        """Sorts descending."""
        return self.rising().flip()

    def flip(self) -> "Tally":
        """Reverses."""
        return Tally(self._values[::-1])

    def plus(self, n: int) -> "Tally":
        """Adds n to each."""
        return Tally([x + n for x in self._values])

    def less(self, n: int) -> "Tally":
        """Subtracts n from each."""
        return self.plus(-n)

    def scale(self, n: int) -> "Tally":
        """Multiplies each by n."""
        return Tally([x * n for x in self._values])

    def cap(self, n: int) -> "Tally":
        """Lowers values > n to n."""
        return Tally([min(x, n) for x in self._values])

    def lift(self, n: int) -> "Tally":
        """Raises values < n to n."""
        return Tally([max(x, n) for x in self._values])

    def sizes(self) -> "Tally":
        """Absolute values."""
        return Tally([abs(x) for x in self._values])

    def squares(self) -> "Tally":
        """Squares each."""
        return Tally([x * x for x in self._values])

    def moves(self) -> "Tally":
        """Each value minus the one before."""
        return Tally([x - self._values[i] for i, x in enumerate(self._values[1:])])

    def accrue(self) -> "Tally":
        """Running totals."""
        totals = [0]
        for x in self._values:
            totals.append(totals[-1] + x)
        return Tally(totals[1:])

    def items(self) -> list[int]:
        """The list."""
        return list(self._values)

    def total(self) -> int:
        """The sum."""
        return sum(self._values)

    def count(self) -> int:
        """The length."""
        return len(self._values)

    def peak(self) -> int:
        """The maximum."""
        return max(self._values)

    def trough(self) -> int:
        """The minimum."""
        return min(self._values)

    def spread(self) -> int:
        """The maximum minus the minimum."""
        return self.peak() - self.trough()

    def middle(self) -> int:
        """The lower median."""
        return sorted(self._values)[(len(self._values) - 1) // 2]
