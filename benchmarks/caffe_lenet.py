"""LeNet from its prototxt and an LMDB, against `trivet.models.lenet` from arrays in memory.

python benchmarks/caffe_lenet.py [--mnist FOLDER] [--rounds N] [--steps N] [--threads N]

Both train at batch 64 with the stock solver's settings, data reading included. They take turns, so that a
busy machine slows both alike. Without --mnist the pictures are noise of the real size and type.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import trivet
from trivet import models, nn, optim
from trivet.caffe.data.database import write_database
from trivet.caffe.io import array_to_datum
from trivet.caffe.solver import Solver
from trivet.data import MnistDataset, NumpySlicesDataset, vision

SOLVER = """
base_lr: 0.01 momentum: 0.9 weight_decay: 0.0005 lr_policy: "inv" gamma: 0.0001 power: 0.75
display: 100 solver_mode: CPU
net_param {
  layer { name: "mnist" type: "Data" top: "data" top: "label" transform_param { scale: 0.00390625 }
    data_param { source: "lmdb" batch_size: 64 backend: LMDB } }
  layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1" RATES
    convolution_param { num_output: 20 kernel_size: 5 FILLER } }
  layer { name: "pool1" type: "Pooling" bottom: "conv1" top: "pool1"
    pooling_param { kernel_size: 2 stride: 2 } }
  layer { name: "conv2" type: "Convolution" bottom: "pool1" top: "conv2" RATES
    convolution_param { num_output: 50 kernel_size: 5 FILLER } }
  layer { name: "pool2" type: "Pooling" bottom: "conv2" top: "pool2"
    pooling_param { kernel_size: 2 stride: 2 } }
  layer { name: "ip1" type: "InnerProduct" bottom: "pool2" top: "ip1" RATES
    inner_product_param { num_output: 500 FILLER } }
  layer { name: "relu1" type: "ReLU" bottom: "ip1" top: "ip1" }
  layer { name: "ip2" type: "InnerProduct" bottom: "ip1" top: "ip2" RATES
    inner_product_param { num_output: 10 FILLER } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "ip2" bottom: "label" top: "loss" }
}
""".replace("RATES", "param { lr_mult: 1 } param { lr_mult: 2 }").replace(
    "FILLER", 'weight_filler { type: "xavier" }'
)


def samples(mnist):
    if mnist:
        return MnistDataset(mnist, "train")
    rng = np.random.default_rng(0)
    columns = rng.integers(256, size=(60_000, 1, 28, 28), dtype=np.uint8), rng.integers(10, size=60_000)
    return NumpySlicesDataset(columns, ["image", "label"])


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mnist", metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112 (glog's spelling)

    digits, steps = samples(arguments.mnist), arguments.steps
    batches = digits.map(vision.Rescale(1 / 256, 0)).repeat().batch(64)
    optimizer = optim.SGD(optim.Inverse(0.01, gamma=1e-4, power=0.75), momentum=0.9, weight_decay=5e-4)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        datums = (array_to_datum(image, int(label)).SerializeToString() for image, label in digits)
        write_database(Path("lmdb"), ((b"%08d" % index, datum) for index, datum in enumerate(datums)))
        Path("solver.prototxt").write_text(SOLVER)
        with (
            Solver("solver.prototxt", threads=arguments.threads) as solver,
            trivet.Trainer(models.lenet(), nn.CrossEntropy(), optimizer, threads=arguments.threads) as own,
        ):
            turns = lambda: solver.step(steps), lambda: own.fit(batches, steps=steps, progress=False)
            rounds = [[seconds(turn) / steps for turn in turns] for _ in range(1 + arguments.rounds)]
    del rounds[0]  # it compiles
    from_prototxt, from_blocks = map(statistics.median, zip(*rounds, strict=True))
    low, ratio, high = statistics.quantiles([first / second for first, second in rounds], n=4)
    verdict = "yes" if ratio <= 1.1 else "NO"
    print(own.hardware)
    print(f"prototxt and LMDB {from_prototxt * 1e3:.2f} ms a step; models.lenet {from_blocks * 1e3:.2f} ms")
    print(f"ratio {ratio:.3f}, quartiles {low:.3f} to {high:.3f}; at most 1.10: {verdict}")


if __name__ == "__main__":
    main()
