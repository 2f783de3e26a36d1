"""HumanEval's published protocols, apart from their prompts."""

from kcode.judging.protocols import Protocol

FUNCTION_ENDS = ("\nclass", "\ndef", "\n#", "\n@", "\nprint", "\nif", "\n```", "<file_sep>")
PROGRAM_ENDS = (
    "<|endoftext|>",
    "<|endofmask|>",
    "</s>",
    "\nif __name__",
    "\ndef main(",
    "\nprint(",
)

# bigcode-evaluation-harness's `humaneval` at its defaults, and EvalPlus's greedy one.
PROTOCOLS = {
    "bigcode": Protocol(
        "bigcode",
        {"temperature": 0.2, "top_p": 0.95, "max_new_tokens": 512, "chat": False},
        FUNCTION_ENDS,
        total_tokens=512,
    ),
    "evalplus": Protocol(
        "evalplus",
        {"max_new_tokens": 768},
        (*PROGRAM_ENDS, "\ndef ", "\nclass ", "\nimport ", "\nfrom ", "\nassert "),
    ),
}
