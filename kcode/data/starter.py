"""The bundled, model-written Python tasks.

`mbpp` solves both sets. `causal_lm` and `code_search` read the starter too.
"""

from pathlib import Path

STARTER = Path(__file__).with_name("starter.jsonl")
PRACTICE = Path(__file__).with_name("practice.jsonl")
