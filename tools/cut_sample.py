"""Cut the built-in sample from Fashion-MNIST: python tools/cut_sample.py [FOLDER]

FOLDER holds the full data set. By default it is where Debian's dataset-fashion-mnist puts it.
"""

import gzip
import struct
import sys

import numpy as np

from trivet.data import FashionMnistDataset
from trivet.data.sources.named import SAMPLE_FOLDER

CUTS = {"train": ("train", 570), "test": ("t10k", 100)}  # file prefix, pictures of each class
MAX_BYTES = 3_000_000


def write_idx(name, array):
    header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
    content = gzip.compress(header + array.astype(np.uint8).tobytes(), mtime=0)
    (SAMPLE_FOLDER / f"{name}-idx{array.ndim}-ubyte.gz").write_bytes(content)


def main(folder="/usr/share/datasets/fashion-mnist"):
    for split, (prefix, per_class) in CUTS.items():
        full = FashionMnistDataset(folder, split)
        ((images, labels),) = full.batch(len(full))
        chosen = np.sort(np.concatenate([np.flatnonzero(labels == label)[:per_class] for label in range(10)]))
        write_idx(f"{prefix}-images", images[chosen, 0])
        write_idx(f"{prefix}-labels", labels[chosen])
    total = sum(path.stat().st_size for path in SAMPLE_FOLDER.iterdir())
    if total > MAX_BYTES:
        sys.exit(f"The sample takes {total:,} bytes, over {MAX_BYTES:,}. Lower the counts.")
    print(f"Wrote {total:,} bytes to {SAMPLE_FOLDER}")


if __name__ == "__main__":
    main(*sys.argv[1:])
