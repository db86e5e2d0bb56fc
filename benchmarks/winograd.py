"""Winograd's method against the direct one, in speed and in error: `python benchmarks/winograd.py`.

Each cell gives forward / input gradient / weight gradient. The error is the largest difference from float64,
over the largest value, for normally distributed data.
"""

from unittest import mock

import numpy as np

from trivet.engines.native import NativeEngine, winograd
from trivet.graph import Input, Program, Variable, evaluate, gradients, ops, originating, tracing

SHAPES = [  # batch, channels, side, filters, size
    (128, 16, 32, 16, 3),
    (128, 64, 8, 64, 3),
    (16, 128, 28, 128, 3),
    (8, 512, 4, 512, 3),
    (100, 3, 32, 32, 5),
    (100, 32, 16, 32, 5),
    (37, 67, 10, 43, 5),
]


def passes(x, w, dy, dtype):
    """The three results, each attributed to a path of its own, and the arrays to feed."""
    # Channels-last inputs, as they are in the middle of a network.
    feeds = {Input(array.shape, dtype): array for array in (x, dy)}
    image, seed = (placeholder.transpose(0, 3, 1, 2) for placeholder in feeds)
    weights = Variable(w, dtype=dtype)
    with tracing(), originating("conv"):
        y = ops.conv(image, weights, padding=w.shape[2] // 2)
        dx, dw = gradients(y, [image, weights], seed)
    return [y.transpose(0, 2, 3, 1), dx.transpose(0, 2, 3, 1), dw.transpose(2, 3, 1, 0)], feeds


def compare(engine, batch, channels, side, filters, size):
    random = np.random.default_rng(0)
    shapes = (batch, side, side, channels), (filters, channels, size, size), (batch, side, side, filters)
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    exact = evaluate(*passes(*arrays, np.float64))
    results, feeds = passes(*arrays, np.float32)
    inputs, fed = dict(zip("xy", feeds, strict=True)), dict(zip("xy", feeds.values(), strict=True))
    speedups, errors = [], {True: [], False: []}
    for result, expected in zip(results, exact, strict=True):
        executables, seconds = {}, {True: [], False: []}
        for method in True, False:
            with mock.patch.object(winograd, "pays", return_value=method):
                executables[method] = engine.compile(Program(inputs, {"result": result}))
            errors[method].append(
                abs(executables[method].run(fed)["result"] - expected).max() / abs(expected).max()
            )
        for _ in range(15):
            for method, executable in executables.items():
                seconds[method].append(sum(call.seconds for call in executable.profile(fed)))
        speedups.append(np.median(seconds[False]) / np.median(seconds[True]))
    is_chosen = winograd.pays(ops.Window.of(2, size), 1, channels, (batch, filters, side, side))
    cells = [f"{batch}x{channels}x{side}x{side}, {filters} of {size}x{size}", "yes" if is_chosen else "no"]
    cells += [
        " / ".join(f"{each:.1f}" for each in speedups),
        *(f"{max(each):.0e}" for each in errors.values()),
    ]
    print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    print("| input, filters | chosen | times as fast | error | direct error |\n|---|---|---|---|---|")
    native = NativeEngine(2)
    for shape in SHAPES:
        compare(native, *shape)
