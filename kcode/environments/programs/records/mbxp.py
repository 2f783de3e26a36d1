"""MBXP's tests (Athiwaratkun et al., arXiv 2210.14868), as one assert each.

A record has one script that makes a few calls and throws if a result is not a given literal. As
plain asserts, each has a result of its own, and kcode makes the comparison.
"""

import re

from kcode.execution.braced.source import words

_BODY = {
    "java": r"""(?:.*\ arg\d+\ =\ .*;\s+)*
        (?P<type>.+)\ x\d+\ =\ (?P<call>.*);\s+ .+\ v\d+\ =\ (?P<expected>.*);\s+
        if\ \(!\(compare\(x\d+,\ v\d+\)\)\)\ \{\s+ throw\ .*\s+ \}""",
    "javascript": r"""(?P<arguments>(?:var\ arg\d+\ =\ .*;\s+)*)
        var\ x\d+\ =\ (?P<call>[\w$]+)\([arg\d,\ ]*\);\s+ var\ v\d+\ =\ (?P<expected>.*);\s+
        if\(!compare\(x\d+,\ v\d+\)\)\{\s+ throw\ .*\s+ \}""",
    "cpp": r"""(?P<type>.+)\ x\d+\ =\ (?P<call>.*);\s+
        if\ \(!\(compare\(x\d+,\ (?P<expected>.*)\)\)\)\ \{\s+ throw\ .*\s+ \}""",
}
# What is left of a script without those, and without white space.
_FRAME = {
    "java": "classMain{publicstaticbooleancompare(Objectobj1,Objectobj2){if(obj1==null&&obj2==null)"
    "{returntrue;}elseif(obj1==null||obj2==null){returnfalse;}else{returnobj1.equals(obj2);}}"
    "publicstaticvoidmain(String[]args)throwsException{}}",
    "javascript": 'const_=require("lodash")functioncompare(object1,object2)'
    "{return_.isEqual(object1,object2)}",
    "cpp": "template<typenameT>boolcompare(Ta,Tb){returna==b;}"
    "intmain(intargc,char*argv[]){return0;}",
}

LODASH = 'const _ = require("lodash");\n'
"""The script's first line, which a solution can use as well."""


def asserts(script: str, language: str) -> tuple[str, ...]:
    """Empty unless the script is in MBXP's form and does nothing else."""
    body = re.compile(rf"^\ *+(?:{_BODY[language]})", re.VERBOSE | re.MULTILINE)
    script = script.replace("\r\n", "\n")
    if "compare(x" not in script or "".join(body.sub("", script).split()) != _FRAME[language]:
        return ()
    write = {"java": _java, "javascript": _javascript, "cpp": _cpp}[language]
    return tuple(map(write, body.finditer(script)))


def mended(solution: str, signature: str) -> str:
    """Many JavaScript solutions have in camel case a parameter that their prompt lowers.

    >>> mended("return testList.length}", "function size(testlist) {")
    'return testlist.length}'
    """
    unused = words(signature.rpartition("(")[2]) - words(solution)
    return re.sub(r"\w+", lambda w: w[0].lower() if w[0].lower() in unused else w[0], solution)


def _java(test: re.Match[str]) -> str:
    call, expected = test["call"], test["expected"]
    if test["type"].strip().islower() or expected == "null":
        return f"assert {call} == {expected};"
    return f"assert {call}.equals({expected});"


def _javascript(test: re.Match[str]) -> str:
    arguments = ", ".join(re.findall(r"var arg\d+ = (.*);", test["arguments"]))
    return f"assert.deepStrictEqual({test['call']}({arguments}), {test['expected']});"


def _cpp(test: re.Match[str]) -> str:
    call, expected = test["call"], test["expected"]
    if expected.startswith("{"):
        return f"assert(({call} == {test['type']}{expected}));"
    return f"assert({call} == {expected});"
