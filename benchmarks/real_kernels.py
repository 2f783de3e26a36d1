"""How many of 30 real kernels run on the arguments that the timer invents, on PoCL.

    python benchmarks/real_kernels.py DATA/opencl/clgen/tiny.tar.bz2

It takes the first kernel of each file, if it compiles by itself, as one in a corpus must.
"""

import argparse
import collections
import os
import sys
import tarfile

from kcode.execution.opencl.splitting import definitions
from kcode.execution.opencl.toolchain import Toolchain
from kcode.execution.settings import TimingSettings
from kcode.execution.timing import Timer, list_devices

COUNT, LEAST = 30, 10


def kernels(path: str) -> list[str]:
    with tarfile.open(path) as archive:
        files = {m.name: file.read() for m in archive if (file := archive.extractfile(m))}
    found = [definitions(files[name].decode()) for name in sorted(files)[:200]]
    firsts = list(dict.fromkeys(" ".join(k.tokens) for each in found for k in list(each)[:1]))
    with Toolchain(1) as toolchain:
        reports = toolchain.measure(firsts)
    return [text for text, report in zip(firsts, reports, strict=True) if not report.error]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", help="CLgen's tiny corpus.")
    sources = kernels(parser.parse_args().archive)[:COUNT]
    os.environ["POCL_DEVICES"] = "basic"
    device = next(each for each in list_devices() if "Portable" in each.name)
    with Timer(device, TimingSettings(timing_runs=3, kernel_timeout=2)) as timer:
        results = [timer.time(source, 64, [1024])[0] for source in sources]
    counts = collections.Counter(getattr(result, "reason", "ran") for result in results)
    print(dict(counts))
    if counts.total() != COUNT or counts["ran"] < LEAST:
        sys.exit(f"At least {LEAST} of {COUNT} should run.")


if __name__ == "__main__":
    main()
