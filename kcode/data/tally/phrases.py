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
        "keep the {xs} above {n}|keep only {xs} greater than {n}|select the {xs} that exceed {n}"
        "|discard any {x} that is {n} or less|pick out those higher than {n}"
        "|ignore {xs} of at most {n}",
        "the {xs} over {n}|the {xs} larger than {n}|the {xs} that are more than {n}",
    ),
    "below": Step(
        "level",
        "keep the {xs} below {n}|keep only {xs} less than {n}|select {xs} that fall short of {n}"
        "|discard any {x} that is {n} or more|pick out those lower than {n}"
        "|ignore {xs} of at least {n}",
        "the {xs} under {n}|the {xs} smaller than {n}|the {xs} that do not reach {n}",
    ),
    "without": Step(
        "level",
        "remove every {x} equal to {n}|delete all occurrences of {n}|leave out {xs} of exactly {n}"
        "|keep the {xs} that differ from {n}|get rid of {n} wherever it appears",
        "the {xs} other than {n}|the {xs} that are not {n}|all {xs} except those equal to {n}",
    ),
    "evens": Step(
        "",
        "keep the even {xs}|throw away the odd ones|select the {xs} divisible by two"
        "|retain only even numbers|filter out any {x} that is odd",
        "the even {xs}|the {xs} that are multiples of two|the {xs} that are not odd",
    ),
    "odds": Step(
        "",
        "keep the odd {xs}|throw away the even ones|select the {xs} not divisible by two"
        "|retain only odd numbers|filter out any {x} that is even",
        "the odd {xs}|the {xs} that are odd|the {xs} that are not even",
    ),
    "once": Step(
        "",
        "remove duplicates|keep only the first occurrence of each {x}|deduplicate the {xs}"
        "|drop any {x} that was seen earlier|leave out {xs} that have already appeared",
        "the distinct {xs}|the unique {xs}|the {xs} with duplicates removed",
    ),
    "squeeze": Step(
        "",
        "collapse runs of equal {xs} into one|merge identical neighbours"
        "|drop any {x} that equals the one just before it|remove consecutive repeats"
        "|shrink each streak of the same {x} to a single one",
        "the {xs} without back-to-back repeats|the {xs} with adjacent equal ones merged",
    ),
    "head": Step(
        "count",
        "take the first {n} {xs}|keep just the first {n}|truncate the list to {n} {xs}"
        "|stop after {n} {xs}|look only at the {n} at the front",
        "the first {n} {xs}|the leading {n} {xs}|the {n} {xs} at the start",
    ),
    "tail": Step(
        "count",
        "take the last {n} {xs}|keep just the final {n}|retain the {n} {xs} at the end"
        "|drop all but the last {n}|look only at the {n} at the back",
        "the last {n} {xs}|the trailing {n} {xs}|the final {n} {xs}",
    ),
    "skip": Step(
        "count",
        "skip the first {n} {xs}|drop {n} from the front|ignore the leading {n} {xs}"
        "|remove {n} {xs} from the start|pass over the first {n}",
        "the {xs} after the first {n}|all but the first {n} {xs}",
    ),
    "chop": Step(
        "count",
        "drop the last {n} {xs}|cut {n} off the end|ignore the trailing {n} {xs}"
        "|remove {n} {xs} from the back|leave out the final {n}",
        "the {xs} before the last {n}|all but the last {n} {xs}",
    ),
    "thin": Step(
        "",
        "take every other {x}|keep alternate {xs} from the first on|drop every second {x}"
        "|keep positions 0, 2, 4 and so on|step through the list two at a time",
        "every other {x}|the alternate {xs}|the {xs} at indices 0, 2, 4 and so on",
    ),
    "rising": Step(
        "",
        "sort the {xs}|sort from low to high|put the {xs} in ascending order"
        "|order them with the smallest first|arrange them in increasing order",
        "the sorted {xs}|the {xs} in ascending order|the {xs} from lowest to highest",
    ),
    "falling": Step(
        "",
        "sort the {xs} in descending order|sort from high to low|rank the {xs} from the top down"
        "|order them with the largest first|arrange them in decreasing order",
        "the {xs} in descending order|the {xs} from highest to lowest|the {xs} ranked top first",
    ),
    "flip": Step(
        "",
        "reverse the {xs}|turn the list around|read the {xs} backwards|invert their order"
        "|go through them from back to front",
        "the reversed {xs}|the {xs} in the opposite order|the {xs} from last to first",
    ),
    "plus": Step(
        "amount",
        "add {n} to each {x}|increase every {x} by {n}|raise them all by {n}"
        "|shift the {xs} up by {n}|give each one an extra {n}",
        "the {xs} increased by {n}|the {xs} with {n} added to each",
    ),
    "less": Step(
        "amount",
        "subtract {n} from each {x}|decrease every {x} by {n}|lower them all by {n}"
        "|shift the {xs} down by {n}|take {n} off each one",
        "the {xs} reduced by {n}|the {xs} with {n} deducted from each",
    ),
    "scale": Step(
        "amount",
        "multiply each {x} by {n}|scale the {xs} by {n}|make every {x} {n} times as large"
        "|apply a factor of {n} to them all|replace each with its product with {n}",
        "the {xs} multiplied by {n}|the {xs} times {n}",
    ),
    "cap": Step(
        "level",
        "cap each {x} at {n}|clip the {xs} to a maximum of {n}|bring anything over {n} down to {n}"
        "|apply a ceiling of {n}|replace {xs} above {n} with {n}",
        "the {xs} capped at {n}|the {xs} clamped to at most {n}",
    ),
    "lift": Step(
        "level",
        "top each {x} up to at least {n}|clip the {xs} to a minimum of {n}|apply a floor of {n}"
        "|bring anything under {n} up to {n}|replace {xs} below {n} with {n}",
        "the {xs} floored at {n}|the {xs} clamped to at least {n}",
    ),
    "sizes": Step(
        "",
        "take absolute values|drop the minus signs|make the negative {xs} positive"
        "|replace each {x} with its magnitude|ignore their signs",
        "the absolute {xs}|the magnitudes of the {xs}|the {xs} without their signs",
    ),
    "squares": Step(
        "",
        "square each {x}|multiply every {x} by itself|raise them to the power of two"
        "|replace the {xs} with their squares",
        "the squared {xs}|the squares of the {xs}",
    ),
    "moves": Step(
        "",
        "take the differences between consecutive {xs}|find the change from each {x} to the next"
        "|compute successive differences|turn the {xs} into deltas"
        "|see how much each {x} rose since the previous one",
        "the changes between neighbouring {xs}|the successive differences of the {xs}",
    ),
    "accrue": Step(
        "",
        "compute the running totals|take cumulative sums|turn the {xs} into prefix sums"
        "|add to each {x} all that came before it|accumulate the {xs}",
        "the running totals of the {xs}|the cumulative {xs}|the partial sums of the {xs}",
    ),
}

# Words that say the argument too.
IDIOMS = {
    ("above", 0): Step("", "keep the positive {xs}|select those above zero", "the positive {xs}"),
    ("below", 0): Step("", "keep the negative {xs}|select those below zero", "the negative {xs}"),
    ("without", 0): Step("", "remove the zeros|leave out any {x} of zero", "the non-zero {xs}"),
    ("scale", 2): Step("", "double each {x}|make them twice as large", "the doubled {xs}"),
    ("skip", 1): Step("", "skip the first {x}|drop the first one", "all but the first {x}"),
    ("chop", 1): Step("", "drop the last {x}|ignore the final one", "all but the last {x}"),
}

# What is returned: of `{of}`, which a step's `results` fill, and of what the steps have left.
ENDINGS = {
    "items": ("{of}|a list of {of}", "the result|the resulting list|the final list|the new list"),
    "total": ("the sum of {of}|the total of {of}", "their sum|the total|what they add up to"),
    "count": (
        "the number of items in {of}|the count of {of}",
        "how many are left|their number|the length of the result|how many {xs} remain",
    ),
    "peak": (
        "the largest of {of}|the maximum of {of}|the highest among {of}",
        "the largest|the maximum|the highest {x}|the biggest one",
    ),
    "trough": (
        "the smallest of {of}|the minimum of {of}|the lowest among {of}",
        "the smallest|the minimum|the lowest {x}|the least of them",
    ),
    "spread": (
        "the range (max minus min) of {of}|the gap between the extremes of {of}",
        "the largest minus the smallest|the distance from lowest to highest|max minus min",
    ),
    "middle": ("the lower median of {of}", "their lower median|the median, or the lower of two"),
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
    "Given a list of {xs}, {steps}. Finally, {returns} {ending}.",
    "Write a function to {steps}, and then {returns} {ending}.",
    "We have some {xs}. Please {steps}. I need {ending}.",
    "For a list of {xs}: {steps}; {returns} {ending}.",
    "The function should {steps}. Its answer is {ending}.",
    "{Returns} {ending}, after you {steps}.",
    "If you {steps}, what do you get as {ending}?",
)
# Two steps. The last says them in the opposite order, and so is only for two.
JOINS = (
    *("{a}, then {b}", "{a}, then {b}", "{a} and then {b}", "{a}, {b}", "{a}, and after that {b}"),
    *("first {a}, next {b}", "{a} before you {b}", "{b}, but first {a}"),
)
