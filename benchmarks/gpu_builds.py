"""What NVRTC makes of the gallery. It needs no GPU.

python benchmarks/gpu_builds.py [FILE ...]           # CPU seconds, registers and spills, for an H100
python benchmarks/gpu_builds.py --train [FILE ...]   # a brief run of the same text on the CPU, beside numba's
"""

import argparse
import re
import time
from unittest import mock

import numpy as np
from batch import print_heading, print_row
from records import gallery

import onlineco
from onlineco.compiler import nvrtc
from onlineco.compiler.cuda_text import CudaText
from onlineco.compiler.numba_engine import NumbaEngine

SHORT = {"iterations.warmup": 10, "iterations.final": 10}  # enough to meet every kernel
BRIEF = {"iterations.warmup": 2, "iterations.final": 3, "log.episodes": 16, "log.final_episodes": 16}


def kernels_of(problem: onlineco.Problem, settings: dict) -> list[CudaText]:
    """Those that a plain `fit` gives to its engine. The trials before it stay on the CPU in any case."""
    found = {}

    class Noting(NumbaEngine):
        def compile(self, trace, groups, lanes):
            source = CudaText(trace)
            found[source.text] = source
            return super().compile(trace, groups, lanes)

    with mock.patch("onlineco.experiment.trainer.engine_for", lambda _: Noting()):
        onlineco.fit(problem, fallback=False, quiet=True, settings=SHORT | settings)
    return list(found.values())


def builds(cases: dict) -> None:
    print_heading("File", "Kernels", "Seconds", "Most registers", "Most spilled bytes", "Most scratch bytes")
    for name, case in cases.items():
        kernels, start = kernels_of(*case), time.process_time()
        log = "".join(nvrtc.built(x.text, "sm_90", "--ptxas-options=-v", "--no-cache")[1] for x in kernels)
        registers, spills = (
            max(map(int, re.findall(rf"(\d+) {x}", log))) for x in ("registers", "bytes spill stores")
        )
        seconds, scratch = time.process_time() - start, max(x.scratch_bytes for x in kernels)
        print_row(name, len(kernels), f"{seconds:.1f}", registers, spills, scratch)


def train(cases: dict) -> None:
    print_heading("File", "Value with nvrtc", "With numba", "Largest difference in θ, over its largest entry")
    for name, (problem, settings) in cases.items():
        own, other = (
            onlineco.fit(
                problem,
                fallback=False,
                quiet=True,
                settings=BRIEF | settings | {"engine": x, "device": "cpu"},
            )
            for x in ("nvrtc", "numba")
        )
        difference = np.abs(own.theta - other.theta).max() / np.abs(other.theta).max()
        print_row(name, *(f"{x.summary['value']:.6g}" for x in (own, other)), f"{difference:.1g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--train", action="store_true")
    options = parser.parse_args()
    chosen = {name: case for name, case in gallery().items() if name in options.files or not options.files}
    (train if options.train else builds)(chosen)
