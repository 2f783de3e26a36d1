"""How fast keys are masked, and where any are found: `python benchmarks/masking.py [FOLDER]`.

The folder is by default that of the installed packages, which should hold next to no keys.
"""

import sys
import sysconfig
import time
from pathlib import Path

from kcode.data.keys import masked
from kcode.data.source_folders import MAX_FILE_BYTES, SOURCE_EXTENSIONS


def main(folder: str = sysconfig.get_path("purelib")) -> None:
    masked("")  # Loads the rules.
    files, size, keys, seconds = 0, 0, 0, 0.0
    for path in Path(folder).rglob("*"):
        if path.suffix in SOURCE_EXTENSIONS and path.is_file():
            if len(text := path.read_text("utf-8", errors="replace")) > MAX_FILE_BYTES:
                continue
            began = time.process_time()
            _, lines = masked(text)
            seconds += time.process_time() - began
            files, size, keys = files + 1, size + len(text) / 1e6, keys + len(lines)
            print(*(f"{path}:{line}\n" for line in lines), sep="", end="")
    print(f"{keys} keys in {files:,} files of {size:.0f} MB, at {size / seconds:.0f} MB/s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
