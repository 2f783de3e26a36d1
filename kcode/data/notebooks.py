"""The source code of a Jupyter notebook."""

import json

MAX_NOTEBOOK_BYTES = 50_000_000  # Most of a large one is pictures.


def notebook_code(content: str) -> str | None:
    r"""Its code cells without their outputs, which may hold secrets, or None if it is damaged.

    >>> notebook_code('{"cells": [{"cell_type": "code", "source": ["a = 1\\n", "a"]}]}')
    'a = 1\na\n'
    """
    try:
        notebook = json.loads(content)
        sheets = notebook.get("worksheets", [notebook])  # Format 3 has them.
        cells = [cell for sheet in sheets for cell in sheet["cells"] if cell["cell_type"] == "code"]
        sources = ["".join(cell["input" if "input" in cell else "source"]) for cell in cells]
        code = "\n".join(source.rstrip() + "\n" for source in sources if source.strip())
        code.encode()  # JSON can spell half of a character.
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return code.replace("\r\n", "\n")
