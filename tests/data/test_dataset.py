import json
import os
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image

from trivet.data import GeneratorDataset, NumpySlicesDataset, block, vision
from trivet.errors import DataError, ResourceError, SettingError, ShapeError

AUGMENT = [
    vision.RandomCrop(8, padding=2),
    vision.RandomHorizontalFlip(),
    vision.ColorJitter(0.3, 0.3, 0.3, 0.1),
]


def numbers(count, name="n"):
    return NumpySlicesDataset(np.arange(count), name)


def streamed(count, name="n"):
    return GeneratorDataset(lambda: range(count), name)


def values(dataset, **position):
    return [item[0].tolist() for item in dataset.iterate(**position)]


def labelled(pictures):
    return NumpySlicesDataset((pictures, np.arange(len(pictures))), ["image", "label"])


def by_label(dataset, **position):
    items = dataset.iterate(**position)
    pairs = (pair for item in items for pair in zip(*item, strict=True)) if dataset.is_batched else items
    return {int(label): image.tobytes() for image, label in pairs}


def random_step(rng, dataset, expected, shuffling):
    """One more operation, on the data set and on a plain list."""
    n = rng.randint(1, 5)
    steps = [
        lambda: (dataset.take(7 * n), expected[: 7 * n]),
        lambda: (dataset.skip(n), expected[n:]),
        lambda: (dataset.shard(n, n // 2), expected[n // 2 :: n]),
        lambda: (dataset.repeat(2), expected * 2),
        lambda: (dataset.concat(dataset.take(n)), expected + expected[:n]),
        lambda: (
            dataset.map(lambda x: x + n, num_parallel_workers=2),
            [np.add(x, n).tolist() for x in expected],
        ),
        lambda: (dataset.filter(lambda x: x.sum() % 3), [x for x in expected if np.sum(x) % 3]),
        lambda: (dataset.prefetch(), expected),
        lambda: (dataset.shuffle(2 * n) if shuffling else dataset.cache(), expected),
    ]
    if shuffling:
        steps.append(lambda: (dataset.map(lambda x, rng: x + rng.integers(1000)), expected))
    if not dataset.is_batched:
        batches = [expected[first : first + n] for first in range(0, len(expected), n)]
        steps.append(lambda: (dataset.batch(n), batches))
        steps.append(lambda: (dataset.batch(n, True), [batch for batch in batches if len(batch) == n]))
    return rng.choice(steps)()


def random_pipeline(seed, shuffling):
    rng = random.Random(seed)
    count = rng.choice([0, 1, 13, 40, 40])
    dataset, expected = rng.choice([numbers, streamed])(count), list(range(count))
    for _ in range(rng.randint(1, 5)):
        dataset, expected = random_step(rng, dataset, expected, shuffling)
    return dataset, expected, rng.randint(0, len(expected) + 2)


def test_random_pipelines_agree_with_lists():
    for seed in range(300):
        dataset, expected, start = random_pipeline(seed, shuffling=False)
        assert values(dataset) == expected, seed
        assert values(dataset, start=start) == expected[start:], seed
        if "stream" not in repr(dataset):
            assert len(dataset) == len(expected), seed


def test_shuffled_pipelines_resume_anywhere_and_ignore_block_sizes(monkeypatch):
    for seed in range(200):
        dataset, _, start = random_pipeline(seed, shuffling=True)
        everything = values(dataset, seed=3, epoch=2)
        with monkeypatch.context() as patch:
            patch.setattr(block, "_BLOCK_BYTES", 0)
            assert values(dataset, seed=3, epoch=2, start=start) == everything[start:], seed


@pytest.mark.parametrize("source", [numbers, streamed])
def test_shuffle_is_a_permutation_set_by_seed_and_epoch(source):
    dataset = source(50).shuffle(8)
    orders = [values(dataset, seed=seed, epoch=epoch) for seed in (0, 1) for epoch in (0, 1)]
    assert all(sorted(order) == list(range(50)) for order in orders)
    assert len(set(map(tuple, orders))) == 4
    assert values(source(50).shuffle(8, seed=1), seed=99) == orders[2]


def test_every_order_is_about_as_likely():
    dataset = numbers(3).shuffle().batch(3)
    _, counts = np.unique(
        [values(dataset, epoch=epoch)[0] for epoch in range(1200)], axis=0, return_counts=True
    )
    assert len(counts) == 6
    assert abs(counts - 200).max() < 50  # four standard deviations


def test_each_plain_loop_is_the_next_epoch():
    dataset = numbers(20).shuffle()
    assert [[int(n) for (n,) in dataset] for _ in range(2)] == [values(dataset, epoch=e) for e in range(2)]


def test_augmentation_depends_on_seed_epoch_and_sample_alone(pictures):
    source = labelled(pictures)
    expected = by_label(source.map(AUGMENT), epoch=1)
    for dataset in [
        source.shuffle().map(AUGMENT, num_parallel_workers=3).batch(4).prefetch(),
        source.map(AUGMENT[0]).shuffle().batch(5).map(AUGMENT[1:]),
        source.filter(lambda *_: True).shuffle(4).map(AUGMENT),
        source.cache().batch(7).shuffle().map(AUGMENT),
    ]:
        assert by_label(dataset, epoch=1) == expected
    shards = [by_label(source.shuffle().shard(2, rank).map(AUGMENT), epoch=1) for rank in range(2)]
    assert shards[0] | shards[1] == expected
    assert not set(by_label(source.map(AUGMENT), epoch=2).values()) & set(expected.values())


def test_a_sample_that_comes_again_is_augmented_anew(pictures):
    one = labelled(pictures[:1])
    for dataset in [
        one.repeat(6).map(AUGMENT),
        one.map(AUGMENT).repeat(6),
        one.repeat().map(AUGMENT).take(6),
        one.sample([1], 6).map(AUGMENT),
    ]:
        assert len({image.tobytes() for image, _ in dataset}) == 6


def test_a_saved_position_continues_and_skips_without_reading():
    seen = []
    dataset = numbers(100).shuffle().map(lambda n: seen.append(n) or n).batch(10)
    iterator = dataset.iterate(seed=5, epoch=2)
    for _ in range(8):
        next(iterator)
    position = json.loads(json.dumps(iterator.position))
    rest = [batch.tolist() for (batch,) in iterator]
    seen.clear()
    assert values(dataset, **position) == rest
    assert len(seen) == 20


def test_endless_repeat_jumps_to_a_far_position():
    assert values(numbers(7).repeat().batch(2).take(10**9 + 1), start=10**9) == [[5, 6]]
    with pytest.raises(TypeError, match="unknown length"):
        len(numbers(7).repeat())
    with pytest.raises(DataError, match="it has no items"):
        next(iter(numbers(0).repeat()))


def test_items_are_arrays_of_their_own(pictures):
    for dataset in labelled(pictures), labelled(pictures).cache():
        before = by_label(dataset)
        for image, label in dataset:
            assert type(image) is type(label) is np.ndarray
            image[...] = 0
        assert by_label(dataset) == before


def test_columns_are_renamed_merged_and_chosen():
    dataset = numbers(3, "a").zip([numbers(3, "b"), streamed(3, "c")])
    merged = dataset.map(lambda c, a: 10 * c + a, ["c", "a"], "sum").map(lambda b: (b, -b), "b", ["p", "q"])
    assert list(merged.create_dict_iterator())[2] == {"sum": 22, "p": 2, "q": -2}
    assert list(merged.create_tuple_iterator(["q", "sum"]))[1] == (-1, 11)


def test_split_is_disjoint_and_the_same_in_every_run():
    train, test = numbers(50).split([0.8, 0.2])
    assert (len(train), len(test)) == (40, 10)
    assert sorted(values(train, seed=1, epoch=4) + values(test)) == list(range(50))
    assert values(test) not in (list(range(40, 50)), values(numbers(50).split([40, 10], seed=1)[1]))
    assert [values(part) for part in numbers(5).split([3, 2], randomize=False)] == [[0, 1, 2], [3, 4]]


def test_weighted_sampling():
    counts = np.bincount(values(numbers(4).sample([1, 0, 3, 0], 4000).batch(4000))[0], minlength=4)
    assert counts[1] == counts[3] == 0
    assert abs(counts[0] - 1000) < 110  # four standard deviations
    once = numbers(4).sample([1, 0, 3, 0], 2, replacement=False)
    draws = [values(once, epoch=epoch) for epoch in range(400)]
    assert abs(draws.count([2, 0]) - 300) < 35
    assert draws.count([2, 0]) + draws.count([0, 2]) == 400
    skewed = NumpySlicesDataset({"label": np.arange(2000) < 100})
    assert abs(skewed.sample("balanced").class_counts()[1] - 1000) < 90


def test_cache_reads_once():
    seen = []
    dataset = streamed(5).map(lambda n: seen.append(n) or n).cache().shuffle()
    assert not seen
    assert sorted(values(dataset)) == sorted(values(dataset, epoch=1)) == [0, 1, 2, 3, 4]
    assert len(seen) == len(dataset) == 5


def test_describe_tells_what_changes_the_items_and_nothing_else(pictures):
    def describe(pictures, size=4, workers=1):
        dataset = (
            labelled(pictures).shuffle().map([*AUGMENT, np.sqrt], num_parallel_workers=workers).batch(size)
        )
        return (dataset.prefetch() if workers > 1 else dataset).describe()

    assert json.loads(json.dumps(describe(pictures))) == describe(np.asfortranarray(pictures), workers=3)
    assert describe(pictures[::-1])["fingerprint"] != describe(pictures)["fingerprint"]
    assert describe(pictures, size=5)["operations"][-1]["batch_size"] == 5


def data_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("trivet-data")]


@pytest.mark.parametrize("workers", [1, 3])
def test_an_exception_in_map_names_its_sample(workers):
    def invert(n):
        return 1 // (int(n) - 17)

    dataset = numbers(99).shuffle().map(invert, num_parallel_workers=workers).batch(4).prefetch()
    with pytest.raises(DataError, match="invert failed on sample 17: ZeroDivisionError") as caught:
        list(dataset)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    for thread in data_threads():
        thread.join(10)
    assert not data_threads()


@pytest.mark.parametrize("how", ["close", "drop"])
def test_an_abandoned_iterator_ends_its_thread(how):
    iterator = iter(numbers(5).repeat().prefetch())
    next(iterator)
    (thread,) = data_threads()
    if how == "close":
        iterator.close()
    else:
        del iterator
    thread.join(10)
    assert not thread.is_alive()


def test_a_threaded_iterator_refuses_to_wait_in_a_forked_child(monkeypatch):
    iterator = iter(numbers(5).repeat().prefetch())
    next(iterator)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(ResourceError, match="Make a new iterator after fork"):
        next(iterator)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda d: d.batch(0), SettingError, "batch_size must be a whole number of at least 1, got 0"),
        (lambda d: d.batch(2).batch(2), SettingError, "already batched"),
        (lambda d: d.map(abs, "x"), SettingError, "no column 'x'. This data set's columns are 'n'"),
        (lambda d: d.map(vision.Grayscale), SettingError, "map needs functions"),
        (lambda d: d.map(lambda n: (n, n)), DataError, "Name each value in output_columns"),
        (lambda d: d.map(lambda n: None), DataError, "sample 0: TypeError: expected an array.*NoneType"),
        (
            lambda d: d.map(np.zeros).batch(2),
            ShapeError,
            r"sample 0 has shape \(0,\), but sample 1 has \(1,\)",
        ),
        (lambda d: d.shuffle().split([5, 5]), SettingError, "reshuffled every epoch"),
        (lambda d: d.filter(bool).split([5, 4]), SettingError, r"Call cache\(\) first"),
        (lambda d: d.split([0.5, 0.4]), SettingError, "counts that sum to 10 or fractions"),
        (lambda d: d.split([0.99, 0.01]), SettingError, "leaves a part empty"),
        (lambda d: d.shuffle().cache(), SettingError, "would freeze one epoch"),
        (lambda d: d.repeat().cache(), SettingError, "repeats for ever"),
        (lambda d: d.shard(2, 2), SettingError, "num_shards, with shard_id 2, must be"),
        (lambda d: d.zip(d), SettingError, "'n' is used twice"),
        (lambda d: d.zip(numbers(9, "m")), DataError, "got 10 and 9 items"),
        (lambda d: d.zip(streamed(9, "m")), DataError, "one ended before another"),
        (lambda d: d.concat(numbers(9, "m")), SettingError, "the same columns"),
        (lambda d: d.concat(d.batch(2)), SettingError, "both batches and single samples"),
        (lambda d: d.sample([1, 2]), SettingError, "one weight for each of 10"),
        (lambda d: d.sample([-1] * 10), SettingError, "not negative"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        list(mistake(numbers(10)))


def test_show_draws_the_samples_and_counts(tmp_path):
    red = np.zeros((5, 3, 4, 4), np.uint8)
    red[:, 0] = 255
    dataset = NumpySlicesDataset((red, [0, 0, 0, 0, 2]), ["image", "label"], class_names=["a", "猫\n", "$c$"])
    assert dataset.batch(2).class_counts() == {0: 4, 1: 0, 2: 1}
    dataset.map(vision.Normalize(1, 2)).batch(2).show(tmp_path / "grid.png")
    sheet = np.asarray(Image.open(tmp_path / "grid.png"))
    assert (sheet == (255, 0, 0)).all(axis=2).sum() == 5 * 112 * 112
    assert set((sheet == (70, 130, 180)).all(axis=2).sum(axis=1)) == {0, 1, 151, 601}
    with pytest.raises(SettingError, match=r"End the name in \.png"):
        dataset.show(tmp_path / "grid.what")


def test_importing_loads_no_heavy_package():
    check = "import sys, trivet.data; assert not {'PIL', 'pooch', 'rich', 'requests'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda data: data.split(0.8), "a size for each part"),
        (lambda data: data.concat(np.zeros(3)), "Expected Trivet's data sets, got ndarray"),
        (lambda data: data.sample(["a", "b"]), "numbers as weights"),
        (lambda data: data.map(abs, 0), "column names as text"),
        (lambda data: data.map(vision.Normalize(0, 1e-46)), "std must be above zero"),
        (lambda data: data.map(vision.Rescale(10**400)), "rescale must be a finite number"),
    ],
)
def test_arguments_of_the_wrong_kind_are_explained(mistake, message):
    with pytest.raises(SettingError, match=message):
        mistake(NumpySlicesDataset(np.arange(2)))
