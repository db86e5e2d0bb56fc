"""Races Trivet's training step against PyTorch and JAX: `python benchmarks/race.py [NETWORK...]`.

Each contestant has a process of its own, for an honest peak of memory, and they take turns in rounds, so that
a noisy moment hurts all alike. Run nothing else meanwhile.
"""

import argparse
import math
import multiprocessing
import os
import re
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from contestants import CONTESTANTS, trivet_trainer
from networks import FIVE, NETWORKS, OTHERS

TURN_SECONDS = 0.3
PAUSE_SECONDS = 0.05
"""Between turns, for the last contestant's spinning threads to fall asleep."""


class Result(NamedTuple):
    milliseconds: dict[str, float]
    megabytes: dict[str, float]
    share_of_peak: float

    @property
    def fastest_peer(self) -> str:
        return min((name for name in self.milliseconds if name != "trivet"), key=self.milliseconds.get)

    @property
    def ratio(self) -> float:
        return self.milliseconds[self.fastest_peer] / self.milliseconds["trivet"]


def peak_megabytes() -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def take_turn(step) -> list[float]:
    """Seconds for each step of one turn. The first only wakes the threads and fills the caches."""
    step()
    seconds = []
    while sum(seconds) < TURN_SECONDS or len(seconds) < 2:
        start = time.perf_counter()
        loss = step()
        seconds.append(time.perf_counter() - start)
    assert math.isfinite(loss)
    return seconds


def contend(pipe, contestant: str, network: str, threads: int) -> None:
    step, parameters = CONTESTANTS[contestant](NETWORKS[network], threads)
    for _ in range(3):
        step()
    pipe.send(parameters)
    while pipe.recv():
        pipe.send(take_turn(step))
    pipe.send(peak_megabytes())


def step_flops(network: str) -> int:
    """What direct products and convolutions would need, forward and backward."""
    with trivet_trainer(NETWORKS[network], None) as trainer:
        return sum(call.flops for call in trainer._stepper.profile(*NETWORKS[network].data(), 1).runs[0])


def race(network: str, threads: int, rounds: int) -> Result:
    from trivet.engines.native import NativeEngine

    spawn, pipes, sizes = multiprocessing.get_context("spawn"), {}, set()
    for name in CONTESTANTS:
        pipes[name], far_end = spawn.Pipe()
        spawn.Process(target=contend, args=(far_end, name, network, threads)).start()
        far_end.close()
        sizes.add(pipes[name].recv())
    assert len(sizes) == 1, f"the contestants built networks of different sizes: {sizes}"

    engine, seconds, peaks = NativeEngine(threads), {name: [] for name in pipes}, []
    for _ in range(rounds):
        for name, pipe in pipes.items():
            pipe.send(True)
            seconds[name] += pipe.recv()
            time.sleep(PAUSE_SECONDS)
        peaks.append(max(engine.peak_gflops() for _ in range(3)))
    for pipe in pipes.values():
        pipe.send(False)
    milliseconds = {name: 1e3 * statistics.median(each) for name, each in seconds.items()}
    megabytes = {name: pipe.recv() for name, pipe in pipes.items()}
    for process in multiprocessing.active_children():
        process.join()
    return Result(milliseconds, megabytes, step_flops(network) / milliseconds["trivet"] / 1e6 / max(peaks))


def row(network: str, result: Result) -> str:
    memory, torch_memory = (
        result.megabytes["trivet"],
        min(result.megabytes[n] for n in ("eager", "channels-last")),
    )
    cells = [
        network,
        *(f"{ms:.3g}" if ms < 999 else f"{ms:.0f}" for ms in result.milliseconds.values()),
        f"{result.ratio:.2f}",
    ]
    cells += [
        f"{result.share_of_peak:.0%}",
        f"{memory:.0f} / {torch_memory:.0f} ({memory / torch_memory:.0%})",
    ]
    return f"| {' | '.join(cells)} |"


def draw(results: dict[str, Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1 + 0.35 * len(results)), dpi=110, layout="constrained")
    chart = figure.subplots()
    bars = chart.barh(list(results), [each.ratio for each in results.values()], color="#2a6f97")
    chart.bar_label(bars, [f"{each.ratio:.2f}x {each.fastest_peer}" for each in results.values()], padding=4)
    chart.axvline(1, color="#c1121f", linewidth=1)
    chart.invert_yaxis()
    chart.margins(x=0.3)
    chart.spines[["top", "right"]].set_visible(False)
    chart.set_xlabel("Trivet's steps per second, relative to the fastest peer")
    figure.savefig(path)


def main() -> None:
    from trivet.engines import open_engine

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(FIVE), metavar="|".join(NETWORKS))
    parser.add_argument("--others", action="store_true", help="add the networks of unusual shapes")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="write a PNG of the ratios")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])

    print(f"{open_engine(threads=options.threads).hardware}. Median ms a step; * with a warm heap.\n")
    columns = ["network", *CONTESTANTS, "ratio", "of FMA peak", "peak MB: Trivet / PyTorch"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    results = {}
    for network in [*options.networks, *(OTHERS if options.others else ())]:
        results[network] = race(network, options.threads, options.rounds)
        print(row(network, results[network]), flush=True)
    if results.keys() >= FIVE.keys():
        mean = statistics.geometric_mean(results[name].ratio for name in FIVE)
        print(f"\nGeometric mean of the five: {mean:.2f}")
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
