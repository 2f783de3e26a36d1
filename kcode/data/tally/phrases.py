"""The ways to say each of the library's methods in English.

`{xs}` and `{x}` are what the list holds, in the plural and the singular, and `{n}` is the argument.
"""

from typing import NamedTuple


class Step(NamedTuple):
    """`commands` tell the reader to do it, and `results` name what it gives. `|` parts them."""

    argument: str
    commands: str
    results: str


# By the kind of argument: its values, and what a parameter for it may be called.
ARGUMENTS = {
    "level": (range(1, 8), ("limit", "level", "bound", "mark", "cutoff")),
    "count": (range(2, 5), ("n", "k", "size", "num")),
    "amount": (range(2, 7), ("amount", "step", "m", "rate")),
}

STEPS = {
    "above": Step(
        "level",
        "keep the {xs} above {n}|keep only {xs} greater than {n}|select those above {n}"
        "|pick out the ones higher than {n}|retain any {x} that exceeds {n}",
        "the {xs} above {n}|the {xs} over {n}",
    ),
    "below": Step(
        "level",
        "keep the {xs} below {n}|keep only {xs} less than {n}|select those below {n}"
        "|pick out the ones lower than {n}|retain any {x} that is under {n}",
        "the {xs} below {n}|the {xs} under {n}",
    ),
    "without": Step(
        "level",
        "remove every {x} equal to {n}|delete all occurrences of {n}|go on without any {n}"
        "|exclude {xs} equal to {n}",
        "the {xs} other than {n}|the {xs} without any {n}",
    ),
    "even": Step(
        "",
        "keep the even {xs}|select the even ones|retain only even numbers|pick those that are even"
        "|keep the {xs} divisible by two",
        "the even {xs}|the {xs} that are even",
    ),
    "odd": Step(
        "",
        "keep the odd {xs}|select the odd ones|retain only odd numbers|pick those that are odd",
        "the odd {xs}|the {xs} that are odd",
    ),
    "unique": Step(
        "",
        "remove duplicates|keep the unique {xs}|deduplicate the {xs}|drop any repeated {x}"
        "|make the {xs} unique",
        "the distinct {xs}|the unique {xs}",
    ),
    "first": Step(
        "count",
        "take the first {n} {xs}|keep just the first {n}|truncate the list to {n} {xs}"
        "|look only at the first {n}",
        "the first {n} {xs}|the leading {n} {xs}",
    ),
    "last": Step(
        "count",
        "take the last {n} {xs}|keep just the final {n}|retain the {n} {xs} at the end"
        "|look only at the last {n}",
        "the last {n} {xs}|the final {n} {xs}",
    ),
    "skip": Step(
        "count",
        "skip {n} {xs}|skip the first {n}|drop {n} from the front|skip past {n} of them",
        "the {xs} after the first {n}",
    ),
    "sort": Step(
        "",
        "sort the {xs}|sort from low to high|put the {xs} in ascending order|sort them"
        "|arrange them in increasing order",
        "the sorted {xs}|the {xs} in ascending order",
    ),
    "reverse": Step(
        "",
        "reverse the {xs}|reverse their order|read the {xs} backwards|flip the list"
        "|put them in reverse",
        "the reversed {xs}|the {xs} in reverse order",
    ),
    "add": Step(
        "amount",
        "add {n} to each {x}|increase every {x} by {n}|add {n} to them all|shift {xs} up by {n}",
        "the {xs} increased by {n}|the {xs} with {n} added to each",
    ),
    "multiply": Step(
        "amount",
        "multiply each {x} by {n}|scale the {xs} by {n}|multiply them all by {n}"
        "|make every {x} {n} times as large",
        "the {xs} multiplied by {n}|the {xs} times {n}",
    ),
    "square": Step(
        "",
        "square each {x}|square them all|raise them to the power of two"
        "|replace the {xs} with their squares",
        "the squared {xs}|the squares of the {xs}",
    ),
}

# Words that say the argument too.
IDIOMS = {
    ("above", 0): Step("", "keep the positive {xs}|select those above zero", "the positive {xs}"),
    ("without", 0): Step("", "remove the zeros|exclude any {x} of zero", "the non-zero {xs}"),
    ("multiply", 2): Step("", "double each {x}|double them", "the doubled {xs}"),
}

# What is returned: of `{of}`, which a step's `results` fill, and of what the steps have left.
ENDINGS = {
    "items": ("{of}|a list of {of}", "the result|the resulting list|the items|the new list"),
    "total": ("the sum of {of}|the total of {of}", "their sum|the total|the total of the {xs}"),
    "count": ("the count of {of}", "how many are left|their count|the count of the {xs}"),
    "largest": (
        "the largest of {of}|the maximum of {of}",
        "the largest|the maximum|the largest {x}",
    ),
    "smallest": (
        "the smallest of {of}|the minimum of {of}",
        "the smallest|the minimum|the smallest {x}",
    ),
}

SUBJECTS = (
    *("price", "score", "reading", "number", "value", "delay", "weight", "balance", "offset"),
    *("temperature", "rating", "payment", "height", "sample", "margin", "error"),
)
FUNCTIONS = ("process", "report", "check", "handle", "review", "analyze", "prepare", "digest")
NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven")
RETURNS = ("return", "return", "give", "report", "find", "give back", "output")

# `{steps}` are the commands in their order, and `{Steps}` the same with a capital.
FRAMES = (
    "{Steps}, and {returns} {ending}.",
    "{Steps}. {Returns} {ending}.",
    "Given some {xs}, {steps}. Finally, {returns} {ending}.",
    "Write a function to {steps}, and {returns} {ending}.",
    "Please {steps}. I need {ending}.",
    "For a list of {xs}: {steps}; {returns} {ending}.",
    "It should {steps}. The answer is {ending}.",
)
JOINS = (", then", ", then", " and then", ",", ", and after that", "; next,")
