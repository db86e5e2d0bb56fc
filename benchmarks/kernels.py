"""Each kernel's time against its own bound: `python benchmarks/kernels.py [NETWORK...] [--calls]`.

Products are compared with the measured FMA peak, counting a direct convolution's operations, so Winograd's
method can pass 100%. Everything else is shown in GB/s of data read and written.
"""

import argparse
from collections import defaultdict

import numpy as np
from contestants import trivet_trainer
from networks import FIVE, NETWORKS

from trivet.engines.native import NativeEngine


def report(name: str, threads: int, each_call: bool, peak: float) -> None:
    with trivet_trainer(NETWORKS[name], threads) as trainer:
        runs, memory = trainer._stepper.profile(*NETWORKS[name].data(), 15)
    seconds = np.median([[call.seconds for call in run] for run in runs], axis=0)
    rows = defaultdict(lambda: np.zeros(4))
    for index, (call, time) in enumerate(zip(runs[0], seconds, strict=True)):
        label = f"{index:4} {call.origin.path:16} " * each_call + f"{call.kernel} ({call.origin.phase})"
        rows[label] += 1, time, call.flops, call.bytes
    print(f"\n{name}: {1e3 * seconds.sum():.3f} ms in {len(seconds)} calls, {memory / 1e6:.1f} MB")
    for label, (calls, time, flops, size) in rows.items():
        if time > 0.003 * seconds.sum():
            share = f"{flops / time / 1e9 / peak:5.0%} of peak" if flops else ""
            print(
                f"  {label:52}{calls:4.0f} calls {1e3 * time:8.3f} ms {size / time / 1e9:6.1f} GB/s {share}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(FIVE), metavar="|".join(NETWORKS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--calls", action="store_true", help="one line per call")
    options = parser.parse_args()
    engine = NativeEngine(options.threads)
    peak = max(engine.peak_gflops() for _ in range(10))
    print(f"{engine.hardware}; FMA peak {peak:.0f} GFLOP/s")
    for name in options.networks:
        report(name, options.threads, options.calls, peak)


if __name__ == "__main__":
    main()
