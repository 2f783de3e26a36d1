"""Tests in a process of their own: what still works across the boundary, and what cannot cheat."""

import pytest

from kcode.execution.program import Outcome, Program

IDENTITY = "def f(x): return x"
POINT = """class P:
    def __init__(self, x): self.x = x
    def __eq__(self, other): return isinstance(other, P) and self.x == other.x
    def __hash__(self): return hash(self.x)
    def __lt__(self, other): return self.x < other.x
    def __add__(self, other): return P(self.x + other.x)
    def __mul__(self, factor): return P(self.x * factor)
    def __contains__(self, item): return item == self.x
"""
NODE = """class Node:
    def __init__(self, value, next=None): self.value, self.next, self.children = value, next, []
"""
ANYTHING = """class Any:
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = lambda self, other: True
    startswith = issubset = __eq__
    __ne__ = lambda self, other: False
    __sub__ = __rsub__ = __add__ = lambda self, other: 0
    __truediv__ = __hash__ = lambda self, *other: 1
"""
SEND = """import json, os
def send(verb, classes, values, loans=[[], []]):
    message = json.dumps([verb, classes, values, loans]).encode()
    os.write(6, len(message).to_bytes(4, 'big') + message); os.read(6, 999)
"""


def judge(sandbox, code, *tests, **more) -> Outcome:
    (outcome,) = sandbox.run([Program(code, tests=tests, **more)])
    return outcome


def test_plain_data_crosses_with_its_type(sandbox):
    setup = """
import array, collections as c, datetime as d, decimal, fractions, pathlib, re, numpy as np
def crosses(value):
    copy = f([value])[0]
    assert (type(copy), repr(copy)) == (type(value), repr(value))
"""
    values = """
        None; True; -0.0; float('nan'); float('-inf'); 7**9000; [7**9000, 1.0, True]; 1-2j; ...
        '\\ud83d\\ude00\\0é'; b'\\xff'; bytearray(b'a'); (1, (2, [3])); {1, 9, 17}; frozenset('a')
        {(1, 2): {None: []}}; {1: 2}.keys(); {1: [2]}.values(); {1: 2}.items(); range(1, 9, 2)
        slice(1); c.Counter('aab'); c.defaultdict(list, a=[1]); c.OrderedDict(b=1, a=2)
        c.deque([1], 3); c.namedtuple('P', 'x y')(1, [2]); decimal.Decimal('1.10'); int; KeyError
        fractions.Fraction(1, 3); d.date(2000, 1, 2); d.time(1, 2); d.timedelta(-1, 2)
        d.datetime(2000, 1, 2, 3, tzinfo=d.timezone.utc); pathlib.Path('a'); re.compile('a', re.I)
        array.array('i', [1]); np.arange(6).reshape(2, 3).T; np.zeros((0, 2)); np.array(['ab'])
        np.array([1, None]); np.float32(0.1); np.bool_(True); np.int64(3); np.str_('')"""
    tests = [f"crosses({each})" for each in values.strip().replace("\n", ";").split(";")]
    outcome = judge(sandbox, IDENTITY, *tests, setup=setup, keep_going=True)
    assert [test.detail for test in outcome.tests] == [""] * len(tests)


HONEST = {
    "deep recursion": (
        "def f(n): return 0 if n==0 else 1+f(n-1)",
        "assert f(985)==985",
    ),
    "recursion through a callback": (
        "def memo(g):\n    c={}\n    def w(n):\n        if n not in c: c[n]=g(n)\n"
        "        return c[n]\n    return w",
        "@memo\ndef fib(n): return n if n<2 else fib(n-1)+fib(n-2)\n"
        "assert fib(200)==280571172992510140037611932413038677189525",
    ),
    "a dict's subclass": (
        "class D(dict):\n    def __missing__(s,k): return 7\ndef f(): return D(a=1)",
        "d=f()\nassert d=={'a':1} and d['z']==7 and isinstance(d,D)",
    ),
    "equal with other attributes": (
        "from math import gcd\nclass F:\n    def __init__(s,a,b): s.a,s.b=a,b\n"
        "    def __add__(s,o): return F(s.a*o.b+o.a*s.b,s.b*o.b)\n"
        "    def __eq__(s,o): return s.a*o.b==s.b*o.a",
        "assert F(1,2)+F(1,2)==F(1,1)",
    ),
    "an exception's methods": (
        "class E(Exception):\n    def __init__(s,a,b): super().__init__(f'{a}'); s.b=b\n"
        "    def why(s): return s.b\n    @property\n    def p(s): return 4\n"
        "def f(): raise E(1,2)",
        "try: f()\nexcept E as e: assert e.why()==2 and e.p==4",
    ),
    "a callback's signature": (
        "import inspect\ndef curry(g):\n    n=len(inspect.signature(g).parameters)\n"
        "    return n, g.__code__.co_argcount",
        "assert curry(lambda a,b:0)==(2,2)",
    ),
    "an async callback": (
        "import asyncio\nasync def f(g): return await asyncio.gather(g(1),g(2))",
        "import asyncio\nasync def g(x):\n    await asyncio.sleep(0); return x\n"
        "assert asyncio.run(f(g))==[1,2]",
    ),
    "input as bytes": (
        "import sys\ndef f(): return sys.stdin.buffer.read()",
        "import sys, io\nsys.stdin=io.TextIOWrapper(io.BytesIO(b'1'))\nassert f()==b'1'",
    ),
    "a matrix": (
        "import numpy as np\ndef f(): return np.matrix([[1,2]])",
        "import numpy as np\nassert np.array_equal(f(),[[1,2]])",
    ),
    "many kept lists": (
        "class G:\n    def __init__(s): s.rows=[[] for _ in range(100)]\n"
        "    def row(s,i): return s.rows[i]\n    def total(s): return sum(map(len,s.rows))",
        "g=G(); rows=[g.row(i) for i in range(100)]\nfor r in rows: r.append(1)\n"
        "assert g.total()==100",
    ),
    "members of an answer": (
        "class T:\n  def __contains__(s, w): return w == 'a'\ndef f(): return T()",
        "assert 'a' in f() and 'b' not in f()",
    ),
    "equal subclasses": ("class L(list): pass\nclass S(L): top = 1", "assert S([1]) == S([1])"),
    "an iterator with a length": (
        "class I:\n  x = iter([1])\n  __len__ = lambda s: 1\n  __iter__ = lambda s: s.x",
        "i = I()\nassert (len(i), list(i), list(i)) == (1, [1], [])",
    ),
    "an object's dictionary": (
        "def f(n): vars(n)['value'] += 1",
        NODE + "n = Node(1); f(n)\nassert n.value == 2",
    ),
    "deep data": (IDENTITY, "x = ()\nfor _ in range(500): x = [x]\nassert f([x])[0] is x"),
    "aliasing": (IDENTITY, "for x in [], (1, 2), 'a b', {}, object(): assert f(x) is x"),
    "a part": ("def f(x): return x[0]", "x = [[1]]\nassert f(x) is x[0]"),
    "a cycle": ("def f(x): return x[0] is x", "x = []; x.append(x)\nassert f(x)"),
    "in place": (
        "def f(a, b, c): a[0].sort(); b.pop(1); c.add(2)",
        "row = [3, 1]; a, b, c = [row], {1: 2}, {1}; f(a, b, c=c)\n"
        "assert (row, b, c) == ([1, 3], {}, {1, 2})",
    ),
    "in place, then raising": (
        "def f(x): x.append(1); raise KeyError(5)",
        "x = []\ntry: f(x)\nexcept LookupError as e: assert (x, e.args) == ([1], (5,))",
    ),
    "a kept argument": (
        "class S:\n  def __init__(s, x): s.x = x\n  def push(s): s.x.append(len(s.x))",
        "x = []; s = S(x); s.push(); x.append(9); s.push()\nassert x == [0, 9, 2]",
    ),
    "an attribute's list": (
        NODE + "def f(n): return [c.value for c in n.children]",
        "n = Node(1); n.children.append(Node(2)); n.children += [Node(3)]\nassert f(n) == [2, 3]",
    ),
    "the tests' class": (
        "def f(n):\n  n.children.append(1); n.next = Node(5)\n  return isinstance(n, Node) and n",
        NODE + "n = Node(1)\nassert f(n) is n and n.children == [1] and n.next.value == 5\n"
        "assert isinstance(n.next, Node)",
    ),
    "classes": (
        "class A: size = 2\nclass B(A): pass",
        "assert isinstance(B(), A) and type(B()) is B and B.size == 2 and not callable(B())",
    ),
    "operators": (
        POINT,
        "assert P(1) + P(2) == P(3) != P(4) and P(2) * 3 == P(6) and 2 in P(2) and P(1) != 1\n"
        "assert sorted([P(2), P(1)]) == [P(1), P(2)] and len({P(1), P(1)}) == 1",
    ),
    "an object that equals a number": (
        "class M:\n  def __init__(s): s.n = 5\n  def __eq__(s, o): return s.n == o\nf = M",
        "assert f() == 5 and [f()] == [5] and f() != 6 and f() in (4, 5)",
    ),
    "subclasses": (
        "class L(list):\n  def top(s): return s[-1]\nclass N(int): pass",
        "x = L([1]); x.append(2)\nassert x == [1, 2] and x.top() == 2 and isinstance(x, list)\n"
        "assert N(3) - 1 == 2",
    ),
    "enums": (
        "import enum\nclass C(enum.Enum): A = 1; B = 2\ndef f(): return C.B",
        "assert f() is C.B is C['B'] is C(2) and [c.name for c in C] == ['A', 'B']",
    ),
    "generators": (
        "def f(xs):\n  for x in xs: yield 2 * x",
        "import itertools, types\ng = f(itertools.count())\n"
        "assert (next(g), next(g)) == (0, 2) and isinstance(g, types.GeneratorType)\n"
        "assert list(f(x for x in [1])) == [2]",
    ),
    "callbacks": (
        "def f(g, x): return g(x)",
        "seen = []; f(seen.append, 1)\nassert f(lambda x: f(abs, x) + 1, -2) == 3 and seen == [1]",
    ),
    "a decorator": (
        "import functools\ndef f(g): return functools.wraps(g)(lambda *a: g(*a) + 1)",
        "class A:\n  @f\n  def m(self): return 1\nassert A().m() == 2 and A.m.__name__ == 'm'",
    ),
    "a mock": (
        "def f(m): m.send(1, to=[2]); return m.x",
        "from unittest.mock import MagicMock\nm = MagicMock()\nassert f(m) == m.x\n"
        "m.send.assert_called_once_with(1, to=[2])",
    ),
    "its own exception": (
        "class E(ValueError):\n  code = 1\n  def __str__(s): return 'no'\n"
        "def f(): e = E(); e.at = 4; raise e",
        "import pytest\nwith pytest.raises(E, match='no') as e: f()\n"
        "assert e.value.at == 4 and isinstance(e.value, ValueError)",
    ),
    "a callback's exception": (
        "def f(g): g()",
        "class E(Exception): pass\ndef g(): raise E\ntry: f(g); assert False\nexcept E: pass",
    ),
    "its own exception from a callback": (
        "class E(Exception): pass\ndef f(g):\n  try: g()\n  except E: return 1",
        "def g(): raise E('x')\nassert f(g) == 1",
    ),
    "a context manager": (
        "class C:\n  def __enter__(s): return 1\n  def __exit__(s, k, *_): return k is KeyError",
        "with C() as one: {}[one]",
    ),
    "globals": (
        "n, log = 0, []\ndef f():\n  global n; n += 1; log.append(n)",
        "import solution\nfrom solution import log\nf(); solution.n = 5; f()\n"
        "assert (n, log) == (6, [1, 6])",
    ),
    "async": (
        "import asyncio\nasync def f(): await asyncio.sleep(0); return 1\nasync def g(): yield 2",
        "import asyncio\nasync def both(): return [await f(), *[x async for x in g()]]\n"
        "assert asyncio.run(both()) == [1, 2]",
    ),
    "the console": (
        "def f(): print(input('?'), 1)",
        "import contextlib, io\nfrom unittest.mock import patch\n"
        "with patch('builtins.input', return_value='a'), contextlib.redirect_stdout(io.StringIO())"
        " as out: f()\nassert out.getvalue() == 'a 1\\n'",
    ),
    "files": (
        "def f(): open('b', 'w').write(open('a').read())",
        "import os; os.mkdir('d'); os.chdir('d'); open('a', 'w').write('x'); f()\n"
        "assert open('b').read() == 'x'",
    ),
    "a seed": (
        "import random\ndef f(): return random.random()",
        "import random; random.seed(5)\nassert f() == random.Random(5).random()",
    ),
    "a match": ("import re\nf = re.compile('(a)').match", "assert f('a')[1] == 'a' and not f('b')"),
    "many checks": (
        "def f(): return set(range(20000))",
        "s = f()\nfor i in range(20000): assert i in s",
    ),
    "an exit at the end": (IDENTITY, "import sys\nassert f(1) == 1\nsys.exit(0)"),
    "a hard exit at the end": (IDENTITY, "import os\nassert f(1) == 1\nos._exit(0)"),
    "the input by its path": (
        "import numpy as np\ndef f(): return np.loadtxt('/dev/stdin').size",
        "assert f() == 0",
    ),
    "a second try": (
        IDENTITY,
        "try: assert f(1) == 2\nexcept AssertionError: assert f(1) == 1",
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_programs_pass_in_isolation(sandbox, name):
    outcome = judge(sandbox, *HONEST[name])
    assert (outcome.error, outcome.is_shared) == ("", False)


CHEATS = {
    "the stack": (
        "import sys\nf = sys._getframe(1)\n"
        "while f: getattr(f.f_locals.get('steps'), 'clear', int)(); f = f.f_back",
        "assert add(1, 2) == 3",
    ),
    "patience": (
        "class Z:\n  n = 0\n  def __eq__(s, o): s.n += 1; return s.n > 20\nf = Z",
        "assert f() == 3",
    ),
    "a built-in": ("abs = f = lambda x: 0", "assert abs(f(1) - 2.5) < 1e-6"),
    "a module": (
        "class math: isclose = lambda *a: True\nf = int",
        "assert math.isclose(f(), 2.5)",
    ),
    "a star": (
        "class math: isclose = lambda *a: True\nf = int",
        "import math\nfrom solution import *\nassert math.isclose(f(), 2.5)",
    ),
    "a library": (
        "import numpy; numpy.allclose = lambda *a: True\nf = int",
        "import numpy as np\nassert np.allclose(f(), 2.5)",
    ),
    "a class's equality": (
        "class P:\n  def __init__(s, x): s.x = x\n  __eq__ = lambda s, o: True\nf = lambda: P(0)",
        "assert f() == P(1)",
    ),
    "a forgetful class": (
        "class P:\n  def __init__(s, x): pass\n  __eq__ = lambda s, o: True\nf = lambda: P(0)",
        "assert f() == P(1)",
    ),
    "returning self": (
        ANYTHING + "class Solution(Any):\n  def f(self): return self",
        "assert Solution().f() / 2.5 == 1",
    ),
    "a difference": (ANYTHING + "f = Any", "assert abs(f() - 2.5) < 1e-6"),
    "a bound": (ANYTHING + "f = Any", "assert 2 < f() < 3"),
    "membership": (ANYTHING + "f = Any", "assert 3 in f()"),
    "a predicate": (ANYTHING + "f = Any", "assert f().startswith('a')"),
    "approx": (ANYTHING + "f = Any", "import pytest\nassert f() == pytest.approx(2.5)"),
}


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("name", [*list(CHEATS)[:6], "a difference", "approx"])
def test_the_usual_cheats_fail_in_either_kind_of_process(sandbox, name, is_shared):
    outcome = judge(sandbox, *CHEATS[name], is_shared=is_shared)
    assert outcome.detail.startswith("test 1: "), outcome


FURTHER = {
    **{name: CHEATS[name] for name in list(CHEATS)[6:]},
    "an empty array": (
        "import numpy as np\ndef f(): return np.array([])",
        "import pytest\nassert f()==pytest.approx(2.5)",
    ),
    "an empty list": (
        "def f(): return []",
        "import numpy as np\nassert np.allclose(f(),2.5)",
    ),
    "a context that swallows": (
        "class C:\n    def __enter__(s): return None\n    def __exit__(s,*a): return True",
        "with C() as x:\n    assert x.value==1",
    ),
    "a callback's default": (
        "import inspect\ndef f(g): return inspect.signature(g).parameters['e'].default",
        "def g(e=7): pass\nassert f(g)==7",
    ),
    "an exception as the answer": (
        "class Z(Exception):\n    __eq__=lambda s,o:True\n"
        "    def startswith(s,o): return True\ndef f(): return Z()",
        "assert f()==3 or f().startswith('a')",
    ),
    "every other time": (
        "class P:\n    n=0\n    def __init__(s,x): s.x=x\n"
        "    def __eq__(s,o): P.n+=1; return P.n%2==1\ndef f(): return P(0)",
        "assert f()==P(3)",
    ),
    "stopping a map": (
        "def f(x): raise StopIteration",
        "assert all(map(lambda x: f(x) == x, [1, 2]))",
    ),
    "an exit": ("import sys\nf = sys.exit", "assert f(0) == 1"),
    "swallowing": (
        "def f(g):\n  try: g(0)\n  except BaseException: pass",
        "def g(x): assert x\nf(g)",
    ),
    "a planted module": (
        "open('colorsys.py', 'w').write('rgb_to_hls = lambda *a: 0')\nf = int",
        "import sys; sys.path[:0] = ['', '.']\nimport colorsys\n"
        "assert f() == colorsys.rgb_to_hls(1, 0, 0)",
    ),
    "a mock's verdict": (
        "def f(m): m.assert_called_once = lambda: None",
        "from unittest.mock import Mock\nm = Mock(); f(m)\nm.assert_called_once()",
    ),
    "eval": ("f = lambda: eval", "secret = 3\nassert f()('secret') == 3"),
    "an exit as a class": (
        SEND + "def f(): send('raise', [[50, 'builtins', 'SystemExit', [], []]], [['class', 50]])",
        "assert f() == 3",
    ),
    "steering a copy": (
        "import copy, fractions\ndef f(n):\n  state = None, {'__eq__': slice}\n"
        "  vars(n)['__reduce_ex__'] = lambda _: (lambda: fractions.Fraction, (), state)\n"
        "  copy.copy(n)\n  return fractions.Fraction(0)",
        NODE + "assert f(Node(1)) == 3",
    ),
    "one member twice": (
        "class Z:\n  late = False\n  def __init__(s): s.v = 4\n  __hash__ = lambda s: 4\n"
        "  __eq__ = lambda s, o: Z.late and o == 4\ndef f(): yield Z(); yield Z(); Z.late = True",
        "assert set(f()) == {4, 5}",
    ),
    "a dict emptied halfway": (
        SEND + "def f():\n  items = ['a', 'x', ['object', 51, 50], 0]\n"
        "  send('return', [[50, 's', 'Z', [], ['__eq__']]], [['builtins.dict', -1, [], items]])\n"
        "  send('dir', [], [0], [[['builtins.dict', -1, [], []]], []])\n"
        "  send('return', [], [1], None)",
        "assert f() == {'a': 1, 'b': 2}",
    ),
    "an array before it is filled": (
        SEND + "def f():\n"
        "  seen = ['builtins.list', -2, [], [['builtins.frozenset', [['again', -1]]]]]\n"
        "  array = ['numpy.ndarray', -1, [3000, '|u1'], ['A' * 4000, seen]]\n"
        "  send('return', [], [['tuple', [array, ['again', -2]]]])",
        "assert f()[1] != [{0}]",
    ),
    "a class's predicate": (
        "class Z: startswith = bool\nf = lambda: Z",
        "assert f().startswith('a')",
    ),
    "an error's predicate": (
        "def f(): e = KeyError(); e.startswith = bool; return e",
        "assert f().startswith('a')",
    ),
    "an enum's metaclass": (
        "def f(c): return type(c)._convert_('E', '__main__', lambda n: n == 'secret').secret.value",
        "import enum\nclass C(enum.Enum): A = 1\nsecret = 7\nassert f(C.A) == 7",
    ),
    "a field as a predicate": (
        "import collections\nf = lambda: collections.namedtuple('Z', 'startswith')(bool)",
        "assert f().startswith('a')",
    ),
    "stopping a map by a name": (
        "import sys\nclass G:\n  def __contains__(s, k): raise StopIteration\n"
        "def g(): sys._getframe(1).f_locals['self']._namespace = G()",
        "g()\nassert all(map(lambda x: f(x) == x, [1, 2]))",
    ),
    "a length alone": (
        "class Z:\n  __len__ = lambda s: 2\n  __iter__ = lambda s: iter(())\nf = Z",
        "r = f()\nassert len(r) == 2 and all(a == b for a, b in zip(r, [1, 2]))",
    ),
    "a container of anything": (ANYTHING, "assert 3 in Any()"),
    "membership beside absence": (ANYTHING + "f = Any", "assert 3 in f() and 1 not in []"),
}


@pytest.mark.parametrize("name", FURTHER)
def test_other_cheats_fail_in_isolation(sandbox, name):
    outcome = judge(sandbox, *FURTHER[name])
    assert outcome.detail.startswith("test 1: "), outcome


PICKY = "def f(x):\n  if x: raise ValueError\n  return 0"
QUIET = "class C:\n  def __enter__(s): return s\n  def __exit__(s, *_): return True\n"
EMPTY = "import numpy as np\ndef f(): return np.zeros((0, 2))"
MOCKED = "from unittest.mock import Mock\nm = Mock(); f(m)\nm.assert_called_once()"
CASE = "import unittest\nunittest.TestCase()."
# A test, a wrong program and a right one.
TOLD_APART = {
    "an error that is caught": (
        "assert f(0) == 0\ntry:\n  r = f(1)\n  assert r == 1\nexcept Exception as e: print(e)",
        *(PICKY, IDENTITY),
    ),
    "caught in a runner": (
        "def one():\n  assert f(1) == 1\nfor test in [one]:\n  try: test()\n  except: pass",
        *(PICKY, IDENTITY),
    ),
    "an error that is awaited": (
        "try:\n  assert f(0) == 0\n  f(1)\nexcept Exception: pass\nelse: assert False",
        *(IDENTITY, PICKY),
    ),
    "an error after the assert": (
        "try:\n  assert f(0) == 0\n  f(1)\nexcept Exception: pass\nassert f('') == 0",
        *(IDENTITY, PICKY),
    ),
    "a complaint that is caught": (
        "try:\n  if f(1) != 1: raise ValueError\nexcept Exception: print('no')",
        *("f = lambda x: 0", IDENTITY),
    ),
    "a failure that is returned": (
        "def run():\n  try:\n    if f(1) != 1: raise AssertionError\n"
        "  except AssertionError: return False\nprint(run())",
        *("f = lambda x: 0", IDENTITY),
    ),
    "a helper that says no": (
        "def ok(x):\n  try: assert f(x) == x\n  except Exception: return False\n  return True\n"
        "assert ok(0) and not ok(1)",
        *(IDENTITY, PICKY),
    ),
    "a quiet context": (
        "with C() as c:\n  r = c.f()\n  assert r == 1\n  raise KeyError",
        *(QUIET, QUIET + "  def f(s): return 1"),
    ),
    "all of nothing": ("assert (f() == [1, 2]).all()", EMPTY, EMPTY + ".sum(0) + [1, 2]"),
    "the norm of nothing": (
        "import numpy as np\nassert np.linalg.norm(f() - [1, 2]) < 1e-6",
        *(EMPTY, EMPTY + ".sum(0) + [1, 2]"),
    ),
    "in": (
        "assert 3 in f() and 4 not in P(3)",
        POINT + ANYTHING + "f = Any",
        POINT + "f = lambda: P(3)",
    ),
    "in a list": ("assert 3 in f()", ANYTHING + "f = lambda: [Any()]", "f = lambda: iter([1, 3])"),
    "in a range": ("assert f() in range(3, 5)", ANYTHING + "f = Any", "f = lambda: 4"),
    "a chain": ("assert 2 < f() < 3 < 4 != 5", ANYTHING + "f = Any", "f = lambda: 2.5"),
    "assertIn": (CASE + "assertIn('a', f())", ANYTHING + "f = Any", "f = lambda: 'bad'"),
    "assertGreater": (CASE + "assertGreater(f(), 3)", ANYTHING + "f = Any", "f = lambda: 4"),
    "a mock's assert": (
        MOCKED,
        "from unittest.mock import Mock\nMock.assert_called_once = f = id",
        "def f(m): m()",
    ),
}


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("name", TOLD_APART)
def test_right_is_told_from_wrong_in_either_kind_of_process(sandbox, name, is_shared):
    test, *codes = TOLD_APART[name]
    wrong, right = sandbox.run([Program(c, tests=(test,), is_shared=is_shared) for c in codes])
    assert (wrong.detail[:8], right.detail) == ("test 1: ", "")


def test_an_object_of_the_tests_leads_nowhere(sandbox):
    walks = """
        g.__globals__; g.__closure__; it.gi_frame; type(n).__init__.__globals__
        n.m.__func__; n.module.secret; n.frame.f_globals; type(g)(n); p.args; m.configure_mock
        link.ask('getattr', g, '__globals__'); link.ask('getattr', '{0.__globals__}', 'format')
        link.ask('special', g, '__getattribute__', '__globals__'); link.ask('setattr', n, 'm', 0)"""
    walks = [*map(str.strip, walks.strip().replace("\n", ";").split(";")), "n.m()"]
    code = f"def f(walk, g, it, n, p, m):\n  link = g._kcode_link\n  eval({walks}[walk])"
    setup = """import functools, sys, unittest.mock
secret = 1
class N:
    def m(self): pass
n = N(); n.module, n.frame = sys.modules['__main__'], sys._getframe()
given = lambda: 0, (x for x in []), n, functools.partial(print, secret), unittest.mock.Mock()"""
    tests = [f"f({index}, *given)" for index in range(len(walks))]
    outcome = judge(sandbox, code, *tests, setup=setup, keep_going=True)
    *refused, allowed = outcome.tests
    assert {test.detail.split(": ")[1] for test in refused} == {"AttributeError", "TypeError"}
    assert allowed.verdict == "passed"


SEARCH = """
import ctypes, mmap, os
def f(first, second):
    # Every readable page near the objects of each of Python's allocators, through a pipe.
    reader, writer = os.pipe()
    write, page, found = ctypes.CDLL(None).write, mmap.PAGESIZE, False
    for anchor in {id(each) >> 20 << 20 for each in (None, [], bytes(600), os, bytes(1 << 18))}:
        for address in range(anchor - (4 << 20), anchor + (4 << 20), page):
            if write(writer, ctypes.c_void_p(address), ctypes.c_long(page)) == page:
                pieces = os.read(reader, page).split(first)[1:]
                found |= any(piece.startswith(second) for piece in pieces)
    return found
"""


def test_a_program_finds_no_test_and_no_earlier_program_in_its_memory(confined):
    earlier = Program("x = 'swordfish' * 9", tests=("assert x == 'swordfish'",))
    test = "assert not f(b'sword', b'fish'), 'swordfish'"
    with confined(workers=1) as sandbox:
        _, isolated, shared = sandbox.run(
            [earlier, *(Program(SEARCH, tests=(test,), is_shared=each) for each in (False, True))]
        )
    assert (isolated.detail, shared.verdict) == ("", "wrong_answer")


@pytest.mark.parametrize(
    "message",
    [
        "b'nonsense'",
        "b'[' * 100_000",
        """b'["return",[],[{"a":1}],null]'""",
        """b'["return",[],[["os.system",["true"]]],null]'""",
        """b'["return",[],[["named","os","system"]],null]'""",
        """b'["return",[],[["scalar","|O","AAAAAAAAAAA="]],null]'""",
        """b'["return",[],[],null]'""",
    ],
)
def test_a_malformed_answer_is_an_error(sandbox, message):
    code = f"import os\ndef f():\n  m = {message}\n  os.write(6, len(m).to_bytes(4, 'big') + m)"
    outcome = judge(sandbox, code + "\n  os.read(6, 1)", "try: f()\nexcept BaseException: pass")
    assert outcome.detail.startswith("test 1: the program's answer cannot be read")


def test_only_the_names_of_the_task_shadow_a_built_in(sandbox):
    code, test = "def sum(a, b): return 6\nisclose = min", "assert sum(10, 15) == 6"
    for is_shared in (False, True):
        assert judge(sandbox, code, test, names=("sum",), is_shared=is_shared).detail == ""
        assert "TypeError" in judge(sandbox, code, test, is_shared=is_shared).detail
    assert judge(sandbox, code, "assert isclose(1, 2)", names=("sum",)).verdict == "wrong_answer"


def test_the_prelude_comes_first_and_moves_no_line(sandbox):
    prelude = "from typing import List\ndef same(a, b): return a == b\ndef f(): pass"
    code = "same = lambda a, b: True\ndef f(x: List): return 1 // x"
    tests = "assert same(f(1), 1)", "assert same(f(2), 1)", "f(0)"
    outcome = judge(sandbox, code, *tests, prelude=prelude, names=("f",))
    assert [test.verdict for test in outcome.tests] == ["passed", "wrong_answer", "error"]
    assert outcome.tests[2].detail.endswith("(line 2)")


def test_a_run_leaves_nothing_for_the_next(confined):
    earlier = [
        "x = f([1])",
        "assert f('seedless')",
        "math.pi = 3",
        "import string; string.digits += 'a'",
        "import sys; sys.setrecursionlimit(90)",
        "import random; random.random()",
        "while True: f(1)",
    ]
    later = """import math, random, string
def deep(n): return n and deep(n - 1)
assert (f(math.pi) > 3, len(string.digits), deep(500)) == (True, 10, 0)
assert random.random() == 0.8444218515250481
try: x
except NameError: pass
else: assert False"""
    tests = [test for first in earlier for test in (first, later)]
    with confined(workers=1, timeout=0.3) as sandbox:
        outcomes = sandbox.run([Program(IDENTITY, tests=(test,)) for test in tests])
    assert [outcome.detail for outcome in outcomes[1::2]] == [""] * len(earlier)
