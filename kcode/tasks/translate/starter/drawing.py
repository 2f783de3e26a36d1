"""Draws program trees in which every variable is used."""

from collections.abc import Sequence

from kcode.data.dice import Dice
from kcode.tasks.translate.starter.tree import Body, Node, UnfitError

_INT, _BOOLEAN, _STRING, _LIST = "int", "boolean", "String", "int [ ]"
# One pool for all types, so that a type must be told from the value.
_NAMES = ("a", "b", "c", "d", "k", "m", "n", "p", "s", "t", "x", "y")
_WORDS = ("yes", "no", "ok", "big", "low", "hi", "red", "end")
_HELPERS = ("f", "g", "calc")


def draw_program(dice: Dice, reads: int) -> Body:
    """A program that reads `reads` numbers. Raises `UnfitError` if it leaves a value unused."""
    return _Scope(dice).program(reads)


class _Scope:
    """The variables of one function as it is written, top to bottom."""

    def __init__(self, dice: Dice) -> None:
        self._dice, self._pick, self._chance = dice, dice.pick, dice.chance
        self._types: dict[str, str] = {}
        self._unused: list[str] = []  # Set, and not read since.
        self._fixed: list[str] = []  # What the enclosing loop counts with.
        self._helper: tuple[str, int] | None = None

    def program(self, reads: int) -> Body:
        body = [self._define()] if not reads and self._chance(0.15) else []
        body += [self._let(_INT, ("read",)) for _ in range(reads)]
        for _ in range(self._pick((0, 0, 1) if reads else (1,) if body else (1, 1, 2, 2))):
            body.append(self._declare())
        for _ in range(self._pick((0, 0, 1, 1) if reads or self._helper else (0, 1, 1, 1, 2))):
            body += self._step()
        if self._unused or not _prints(tuple(body)):
            body.append(self._if(printing=True) if self._chance(0.15) else self._print())
        if self._unused:
            body.append(self._print())
        if self._unused:
            raise UnfitError
        return tuple(body)

    def _define(self) -> Node:
        inner = _Scope(self._dice)
        parameters = tuple(inner._new(_INT) for _ in range(self._pick((1, 1, 2))))
        body: list[Node] = []
        if self._chance(0.3):
            body.append(("if", inner._comparison(), (("return", inner._atom()),), ()))
        body.append(("return", inner._compound()))
        if inner._unused:
            raise UnfitError
        name = self._pick(_HELPERS)
        self._helper = name, len(parameters)
        self._unused.append(name)
        return ("def", name, parameters, tuple(body))

    def _new(self, kind: str) -> str:
        name = self._pick([name for name in _NAMES if name not in self._types])
        self._types[name] = kind
        self._unused.append(name)
        return name

    def _let(self, kind: str, value: Node) -> Node:
        return ("let", kind, self._new(kind), value)

    def _declare(self) -> Node:
        kind = self._pick((_INT,) * 6 + (_LIST, _LIST, _STRING) + (_BOOLEAN,) * bool(self._types))
        if kind == _LIST:
            numbers = tuple(self._pick(range(10)) for _ in range(self._pick((2, 3, 3, 4))))
            return self._let(kind, ("list", numbers))
        if kind == _STRING:
            return self._let(kind, self._text())
        if kind == _BOOLEAN:
            fixed = ("value", self._chance(0.5))
            return self._let(kind, fixed if self._chance(0.2) else self._comparison())
        derived = self._types and self._chance(0.6)
        return self._let(kind, self._compound() if derived else self._number())

    def _step(self) -> list[Node]:
        kind = self._pick(("let", "let", "set", "set", "if", "if", "for", "for", "while"))
        if self._names(_LIST) and self._chance(0.5):
            kind = "for"
        if kind == "let":
            return [self._declare()]
        if kind == "set":
            return [self._action(printing=False)]
        if kind == "if":
            return [self._if(printing=self._chance(0.3))]
        before = []
        if kind == "while" and not self._names(_INT):
            before.append(self._let(_INT, self._number()))
        if len(self._names(_INT)) < 2 and self._chance(0.4):
            before.append(self._let(_INT, ("value", self._pick((0, 0, 1)))))
        loop = self._for() if kind == "for" else self._while()
        self._fixed.clear()
        return [*before, loop]

    def _for(self) -> Node:
        lists = self._names(_LIST)
        name = self._pick(("v", "e") if lists else ("i", "i", "j"))
        head: Node
        if lists:
            head = ("each", name, self._use(lists))
        else:
            start, stop = self._pick((0, 0, 0, 1, 1, 2)), ("value", self._pick(range(3, 10)))
            # Java reads the bound before every pass and Python once, so it must not change.
            if (bounds := self._names(_INT)) and self._chance(0.5):
                self._fixed.append(self._use(bounds[:1]))
            head = ("range", name, ("value", start), ("name", bounds[0]) if self._fixed else stop)
        self._types[name] = _INT
        self._fixed.append(name)
        self._unused.append(name)
        printing = self._chance(0.15)
        inner = self._if(printing, chain=False) if self._chance(0.2) else self._action(printing)
        del self._types[name]
        self._unused = [other for other in self._unused if other != name]
        return (*head, (inner,))

    def _while(self) -> Node:
        name = self._use(self._names(_INT)[:1])
        self._fixed.append(name)
        if self._chance(0.5):
            condition = ("op", self._pick((">", ">", ">=")), ("name", name), self._number(0, 4))
            symbol = self._pick(("-", "-", "//"))
        else:
            condition = ("op", self._pick(("<", "<", "<=")), ("name", name), self._number(7, 21))
            symbol = self._pick(("+", "+", "*"))
        advance = ("set", name, symbol, self._number(1 if symbol in "+-" else 2, 5))
        if len(self._types) > 1 or self._chance(0.4):
            return ("while", condition, (self._action(printing=False), advance))
        self._unused.append(name)
        return ("while", condition, (advance,))

    def _if(self, printing: bool, chain: bool = True) -> Node:
        condition = self._condition()
        then = (self._action(printing, brief=True),)
        otherwise: Body = ()
        if chain and self._chance(0.15):
            otherwise = (self._if(printing, chain=False),)
        elif self._chance(0.7 if printing else 0.35):
            otherwise = (self._action(printing, brief=True),)
        if then == otherwise:
            raise UnfitError
        return ("if", condition, then, otherwise)

    def _action(self, printing: bool, brief: bool = False) -> Node:
        """An update, or a print if that is asked for or there is nothing to update."""
        names = [n for n in self._names(_INT) + self._names(_STRING) if n not in self._fixed]
        if printing or not names:
            word = brief and self._chance(0.5)
            return ("print", ("value", self._pick(_WORDS))) if word else self._print(brief)
        name = self._pick(names)
        if self._types[name] == _STRING:
            symbol, value = "+", self._text(but=name)
        elif self._chance(0.25):
            symbol, value = "", self._compound(self._variable([name]))
        elif (symbol := self._pick(("+", "+", "+", "-", "-", "*", "//", "%"))) in ("//", "%"):
            value = self._number(2, 6)
        else:
            value = self._atom(but=name) if brief or self._chance(0.7) else self._compound()
        if name not in self._unused:
            self._unused.append(name)
        return ("set", name, symbol, value)

    def _print(self, brief: bool = False) -> Node:
        waiting = [self._types.get(name) for name in self._unused]
        if _BOOLEAN in waiting:  # The languages spell one differently, so it is never printed.
            return self._if(printing=True, chain=False)
        if _STRING in waiting and self._chance(0.7):
            text = self._variable(self._names(_STRING))
            return ("print", ("op", "+", text, self._text()) if self._chance(0.3) else text)
        plain = len(waiting) < 2 and self._chance(0.8 if brief else 0.45)
        return ("print", self._term() if plain else self._compound())

    def _names(self, kind: str) -> list[str]:
        return [name for name, its in self._types.items() if its == kind]

    def _use(self, names: Sequence[str]) -> str:
        """One of `names`: the latest that is waiting to be read, or else any."""
        waiting = [name for name in self._unused if name in names]
        if not waiting:
            return self._pick(names)
        self._unused.remove(waiting[-1])
        return waiting[-1]

    def _variable(self, names: Sequence[str]) -> Node:
        return ("name", self._use(names))

    def _number(self, start: int = 1, stop: int = 13) -> Node:
        return ("value", self._pick(range(start, stop)))

    def _text(self, but: str = "") -> Node:
        names = [name for name in self._names(_STRING) if name != but and name in self._unused]
        return self._variable(names) if names else ("value", self._pick(_WORDS))

    def _term(self, but: str = "") -> Node:
        """A number that comes from a variable, if there is one to take it from."""
        if self._helper and self._helper[0] in self._unused:
            name, count = self._helper
            self._unused.remove(name)
            return ("call", name, (self._term(), *(self._atom() for _ in range(count - 1))))
        names = [name for name, kind in self._types.items() if kind != _BOOLEAN and name != but]
        if not names:
            return self._number()
        name = self._use(names)
        if self._types[name] == _INT:
            return ("name", name)
        if self._types[name] == _LIST and self._chance(0.7):
            return ("item", name, self._number(0, 3))
        return ("len", self._types[name], name)

    def _atom(self, but: str = "") -> Node:
        waiting = any(name != but for name in self._unused)
        return self._term(but) if waiting or self._chance(0.3) else self._number(2, 10)

    def _compound(self, left: Node | None = None) -> Node:
        left = left or self._term()
        first = left[1] if left[0] == "name" else ""
        kind = self._pick(("+", "+", "+", "-", "-", "*", "*", "//", "%", "abs", "min", "max"))
        right = self._number(2, 8) if kind in ("//", "%") else self._atom(but=first)
        node: Node = ("op", kind, left, right)
        if kind == "abs":
            node = ("call", kind, (("op", "-", left, right),))
        elif kind in ("min", "max"):
            node = ("call", kind, (left, right))
        return self._compound(node) if self._chance(0.18) else node

    def _comparison(self) -> Node:
        left = self._term()
        if self._chance(0.25):
            rest = ("op", "%", left, self._number(2, 5))
            return ("op", self._pick(("==", "==", "!=")), rest, self._number(0, 2))
        right = self._atom(but=left[1] if left[0] == "name" else "")
        return ("op", self._pick(("<", "<", ">", ">", "<=", ">=", "==", "!=")), left, right)

    def _condition(self) -> Node:
        if flags := [name for name in self._names(_BOOLEAN) if name in self._unused]:
            first = self._variable(flags)
            first = ("not", first) if self._chance(0.3) else first
        else:
            first = self._comparison()
        if self._chance(0.12):
            return ("op", self._pick(("and", "or")), first, self._comparison())
        return first


def _prints(node: Node) -> bool:
    return node[:1] == ("print",) or any(_prints(part) for part in node if isinstance(part, tuple))
