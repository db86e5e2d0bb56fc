"""How long a fresh process takes to get from a prototxt and its caffemodel to a first result.

python benchmarks/caffe_startup.py ResNet-50-deploy.prototxt [--weights FILE] [--rounds N]

Without --weights, a caffemodel of the real size is written first. "Ready" is the whole time, from the start
of Python to the end of the first forward pass, less one later forward pass.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trivet import caffe

CHILD = """
import json, sys, time
marks = [float(sys.argv[1])]
from trivet.caffe import TEST, Net
marks.append(time.time())
net = Net(sys.argv[2], TEST)
marks.append(time.time())
net.copy_from(sys.argv[3])
for _ in range(2):
    marks.append(time.time())
    net.forward()
print(json.dumps([later - earlier for earlier, later in zip(marks, [*marks[1:], time.time()])]))
"""
STAGES = ("start and import", "read and build", "load weights", "plan and first forward", "later forward")


def measure(prototxt, weights):
    command = [sys.executable, "-c", CHILD, str(time.time()), prototxt, weights]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prototxt")
    parser.add_argument("--weights")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        weights = options.weights or Path(folder, "net.caffemodel")
        if not options.weights:
            caffe.Net(options.prototxt, caffe.TEST).save(weights)
        rounds = [measure(options.prototxt, weights) for _ in range(options.rounds)]
    for stage, seconds in zip(STAGES, zip(*rounds, strict=True), strict=True):
        print(f"{stage:<24}{statistics.median(seconds):6.2f} s")
    print(f"{'ready':<24}{statistics.median(sum(each[:-1]) - each[-1] for each in rounds):6.2f} s")


if __name__ == "__main__":
    main()
