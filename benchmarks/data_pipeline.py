"""The data pipeline against PyTorch's DataLoader, and how photo folders stream.

python benchmarks/data_pipeline.py [loader] [memory] [decoding]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from trivet.data import ImageFolderDataset, NumpySlicesDataset, vision
from trivet.machine import usable_cores

ROUNDS = 5
MEAN, STD = (125.3, 123.0, 113.9), (63.0, 62.1, 66.7)
PHOTOS, DISTINCT_PHOTOS = 500, 100


def seconds_per_batch(loaders):
    """The median over whole epochs, which take turns so that a busy machine slows all alike."""
    times = {name: [] for name in loaders}
    for _ in range(ROUNDS):
        for name, loader in loaders.items():
            started = time.perf_counter()
            batches = sum(1 for _ in loader)
            times[name].append((time.perf_counter() - started) / batches)
    return {name: statistics.median(each) for name, each in times.items()}


def race_loader():
    import torch

    class Samples(torch.utils.data.Dataset):
        def __init__(self, images, labels, transform):
            self.images, self.labels, self.transform = torch.from_numpy(images), labels.tolist(), transform

        def __len__(self):
            return len(self.labels)

        def __getitem__(self, index):
            return self.transform(self.images[index]), self.labels[index]

    mean, std = torch.tensor(MEAN)[:, None, None], torch.tensor(STD)[:, None, None]

    def augment(image):
        top, left, coin = torch.randint(0, 18, (3,)).tolist()
        image = torch.nn.functional.pad(image, (4, 4, 4, 4)).narrow(1, top % 9, 32).narrow(2, left % 9, 32)
        return (image.flip(2) if coin % 2 else image).float().sub_(mean).div_(std)

    crop_and_flip = [
        vision.RandomCrop(32, padding=4),
        vision.RandomHorizontalFlip(),
        vision.Normalize(MEAN, STD),
    ]
    cases = {
        "32x1x28x28, rescale": (
            (60_000, 1, 28, 28),
            32,
            vision.Rescale(1 / 255),
            lambda x: x.float().div_(255),
        ),
        "100x3x32x32, crop, flip, normalize": ((50_000, 3, 32, 32), 100, crop_and_flip, augment),
    }
    rng = np.random.default_rng(0)
    for title, (shape, batch_size, ours, theirs) in cases.items():
        images, labels = rng.integers(0, 256, shape, dtype=np.uint8), rng.integers(0, 10, shape[0])
        source = NumpySlicesDataset((images, labels), ["image", "label"])
        loaders = {"Trivet": source.shuffle().map(ours).batch(batch_size)}
        for workers in 0, usable_cores():
            loaders[f"DataLoader, {workers} workers"] = torch.utils.data.DataLoader(
                Samples(images, labels, theirs),
                batch_size,
                shuffle=True,
                num_workers=workers,
                persistent_workers=workers > 0,
                multiprocessing_context="fork" if workers else None,
            )
        print(f"\nShuffled batches of {title}")
        times = seconds_per_batch(loaders)
        for name, seconds in times.items():
            print(f"  {name:24}{seconds * 1e6:9.1f} us a batch{seconds / times['Trivet']:7.1f}x")


def write_photos(folder, count):
    """500x375 JPEGs, the usual size in ImageNet, with about as much detail."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = Path(folder, f"class{number % 2}", f"{number}.jpg")
        path.parent.mkdir(exist_ok=True)
        if number >= DISTINCT_PHOTOS:
            path.hardlink_to(path.with_stem(str(number % DISTINCT_PHOTOS)))
            continue
        coarse = Image.fromarray(rng.integers(0, 256, (75, 100, 3), dtype=np.uint8))
        coarse.resize((500, 375)).save(path, quality=90)


def photo_batches(folder, workers=None):
    photos = ImageFolderDataset(folder, shuffle=True, num_parallel_workers=workers)
    steps = [vision.RandomResizedCrop(224), vision.RandomHorizontalFlip(), vision.Normalize(MEAN, STD)]
    return photos.map(steps).batch(32)


def print_peak_memory(folder):
    """Runs in a process of its own. Linux's VmHWM, unlike ru_maxrss, does not inherit the parent's peak."""
    for _ in photo_batches(folder).repeat().take(10 * PHOTOS // 32).prefetch():
        pass
    status = Path("/proc/self/status").read_text()
    print(int(status.partition("VmHWM:")[2].split()[0]) / 1024)


def measure_memory():
    # Both runs are equally long, since the allocator takes some dozens of batches to reach its level.
    print(f"\nPeak memory while reading {10 * PHOTOS} JPEGs, cropped to 224x224, from a folder of")
    peaks = []
    for count in PHOTOS, 10 * PHOTOS:
        with tempfile.TemporaryDirectory() as folder:
            write_photos(folder, count)
            peaks.append(float(subprocess.check_output([sys.executable, __file__, "--peak", folder])))
        print(f"  {count:6} files{peaks[-1]:9.1f} MiB{peaks[-1] / peaks[0]:7.2f}x")


def measure_decoding():
    print(f"\nDecoding and augmenting JPEGs on {usable_cores()} cores")
    counts = sorted({usable_cores(), *(2**power for power in range(usable_cores().bit_length()))})
    with tempfile.TemporaryDirectory() as folder:
        write_photos(folder, 32 * 10)
        times = seconds_per_batch({workers: photo_batches(folder, workers) for workers in counts})
    for workers, seconds in times.items():
        print(f"  {workers:3} workers{32 / seconds:9.0f} pictures/s{times[1] / seconds:7.2f}x")


PARTS = {"loader": race_loader, "memory": measure_memory, "decoding": measure_decoding}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--peak"]:
        print_peak_memory(sys.argv[2])
    elif set(sys.argv[1:]) <= set(PARTS):
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
    else:
        sys.exit(__doc__)
