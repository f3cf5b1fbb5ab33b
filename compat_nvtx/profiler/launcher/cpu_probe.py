"""Print a CPU's peak rates as JSON. Run it as ``python cpu_probe.py PACKAGES CORES KIND...``.

The job's own Python runs it, which need not have this package. Each thread works alone, and is timed by its
own CPU time, so that other programs on the machine do not lower the result.
"""

import concurrent.futures
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

_BYTES_IN_ALL = 128 << 20
_ROUNDS, _SECONDS_A_ROUND = 6, 0.02


def _calls_a_second(work: Callable[[], object], rounds: int = _ROUNDS) -> float:
    work()
    best = 0.0
    for _ in range(rounds):
        calls, began = 0, time.thread_time()
        while (seconds := time.thread_time() - began) < _SECONDS_A_ROUND:
            work()
            calls += 1
        best = max(best, calls / seconds)
    return best


def _bandwidth(torch: Any, cores: int) -> float:
    source, target = torch.ones(2, _BYTES_IN_ALL // cores // 8, dtype=torch.float32)
    return float(2 * source.nbytes * _calls_a_second(lambda: torch.neg(source, out=target)))


def _speed(torch: Any, dtype: str) -> float:
    def flops_a_second(size: int, rounds: int) -> float:
        left, right, product = torch.ones(3, size, size, dtype=getattr(torch, dtype))
        return 2 * size**3 * _calls_a_second(lambda: torch.mm(left, right, out=product), rounds)

    # Some dtypes are a thousand times slower than others, and would take too long at the larger size.
    is_quick = flops_a_second(128, 1) > 1e10
    return flops_a_second(512 if is_quick else 128, _ROUNDS)


def _main(packages: str, cores: int, kinds: list[str]) -> None:
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    sys.path.append(packages)
    import torch

    def of_one_core(kind: str) -> float:
        torch.set_num_threads(1)
        return _bandwidth(torch, cores) if kind == "bytes" else _speed(torch, kind)

    peaks = {}
    with concurrent.futures.ThreadPoolExecutor(cores) as pool:
        for kind in kinds:
            try:
                peaks[kind] = sum(pool.map(of_one_core, [kind] * cores))
            except RuntimeError:  # unsupported dtype, or out of memory
                continue
    print(json.dumps(peaks), flush=True)
    os._exit(0)  # unloading torch takes longer than all of the above


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
