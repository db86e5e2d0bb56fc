"""The choices behind the commands: from a few settings to a classifier, its batches and its optimizer."""

from __future__ import annotations

import itertools
import json
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trivet import models, nn, optim
from trivet.data import Dataset, Splits, open_data, vision
from trivet.errors import DataError, FormatError, SettingError, ShapeError
from trivet.graph import Array, Input, N, Shape, Tensor, tracing
from trivet.loading import load, load_trained
from trivet.machine import require_memory
from trivet.settings import number, one_of
from trivet.training import Accuracy, Listener, Model, Profile, Run, TensorBoard, Trainer
from trivet.training.files import reading, write_atomically, writing
from trivet.training.team import current_team

RUNS = Path("runs")
RECIPE_FILE = "recipe.json"

OPTIMIZERS: dict[str, tuple[Callable[[Any], optim.Optimizer], float]] = {
    "sgd": (partial(optim.SGD, momentum=0.9, weight_decay=5e-4), 0.02),
    "nesterov": (partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=5e-4), 0.02),
    "adagrad": (optim.AdaGrad, 0.02),
    "rmsprop": (optim.RMSProp, 0.001),
    "adadelta": (optim.AdaDelta, 1.0),
    "adam": (optim.Adam, 0.002),
    "adamw": (optim.AdamW, 0.002),
}
"""Each rule, and its usual peak rate."""
SCHEDULES = ("inverse", "cosine", "constant")

_SAMPLE_SHAPES = {"mlp": (1, 28, 28), "lenet": (1, 28, 28), "mobilenet": (3, 96, 96)}
_CIFAR_SHAPE = (3, 32, 32)
_LARGEST_KEPT_SIDE = 96
"""Picture files of one size keep it up to here."""
_PROBED_SAMPLES = 256
_MOST_EMPTY_CLASSES = 30_000
"""A label beyond this, with most of those below it unused, is taken for a mistake."""
_WARM_UP_STEPS = 100
_SHORTEST_HALVING_STEPS = 100


@dataclass(frozen=True)
class Recipe:
    """The settings of `trivet train`. A run folder keeps them, so that resuming need not repeat them."""

    model: str = "lenet"
    weights: str | None = None
    data: str = "sample"
    epochs: int = 5
    batch_size: int | None = None
    optimizer: str = "adam"
    lr: float | None = None
    schedule: str = "inverse"
    image_size: int | None = None
    augment: bool = False
    freeze: Sequence[str] = ()
    seed: int = 0
    engine: str | None = None
    device: str = "cpu"
    checkpoint_every: int | None = None
    tensorboard: bool = False

    def __post_init__(self) -> None:
        one_of("optimizer", self.optimizer, OPTIMIZERS)
        one_of("schedule", self.schedule, SCHEDULES)
        if self.lr is not None:
            number("lr", self.lr, strict=True)
        if not all(
            isinstance(each, str) for each in (self.model, self.weights or "", self.data, *self.freeze)
        ):
            raise SettingError("model, weights, data and the patterns to freeze must be text")

    @staticmethod
    def of_run(folder: Path) -> Recipe | None:
        path = folder / RECIPE_FILE
        try:
            with reading(path):
                return Recipe(**json.loads(path.read_bytes())) if path.exists() else None
        except (ValueError, TypeError) as error:
            raise FormatError(
                f"Cannot use {path}: {error}. Delete it, and give the settings again."
            ) from error

    def anchored(self) -> Recipe:
        """With absolute paths, which mean the same from any working directory."""
        model = self.model if _ready_made(self.model) else str(Path(self.model).resolve())
        is_path = self.data.lower() != "sample" and Path(self.data).exists()
        data = str(Path(self.data).resolve()) if is_path else self.data
        return replace(
            self, model=model, data=data, weights=self.weights and str(Path(self.weights).resolve())
        )


@dataclass(frozen=True)
class Training(Listener):
    """A recipe, ready to run. As a listener it writes the recipe down once the run has claimed its folder."""

    leader_only = True

    recipe: Recipe
    model: nn.Block
    batches: Dataset
    validation: Dataset | None
    optimizer: optim.Optimizer
    notes: Sequence[str]
    """What was found and chosen, as sentences for the user."""

    def fit(
        self, out: Path | None, *, threads: int | None, listeners: Sequence[Listener] = (), **options: Any
    ) -> Run:
        """Without `out`, in a new folder under runs/. The options are `Trainer.fit`'s."""
        recipe = self.recipe
        if (
            out
            and not _ready_made(recipe.model)
            and Path(recipe.model).resolve().is_relative_to(out.resolve())
        ):
            raise SettingError(
                f"The run would replace {recipe.model}, which it starts from. Choose another --out."
            )
        with Trainer(
            self.model,
            nn.CrossEntropy(),
            self.optimizer,
            metrics=[Accuracy()],
            listeners=[self, *listeners, *([TensorBoard()] if recipe.tensorboard else [])],
            engine=recipe.engine,
            device=recipe.device,
            threads=threads,
            seed=recipe.seed,
        ) as trainer:
            team = current_team()
            folder = out or team.on_leader(lambda: _new_folder(_ready_made(recipe.model) or "fine-tuned"))
            try:
                return trainer.fit(
                    self.batches,
                    recipe.epochs,
                    validate=self.validation,
                    out=folder,
                    checkpoint_every=recipe.checkpoint_every,
                    **options,
                )
            finally:
                if not out and team.is_leader and not (folder / RECIPE_FILE).exists():  # it never started
                    shutil.rmtree(folder, ignore_errors=True)

    def on_start(self, run: Run) -> None:
        assert run.folder is not None
        text = json.dumps(asdict(self.recipe.anchored()), indent=2) + "\n"
        write_atomically(run.folder / RECIPE_FILE, text.encode())


def latest_run() -> Path:
    """The folder under runs/ in which `trivet train` was last started."""
    recipes = list(RUNS.glob(f"*/{RECIPE_FILE}"))
    if not recipes:
        raise SettingError(f"There is no run to resume under {RUNS}/. Name its folder with --out.")
    return max(recipes, key=lambda path: path.stat().st_mtime_ns).parent


def _new_folder(stem: str) -> Path:
    with writing(RUNS):
        RUNS.mkdir(exist_ok=True)
        for count in itertools.count(1):
            try:
                (folder := RUNS / f"{stem}-{count}").mkdir()  # atomic, so two new runs never pick one name
                break
            except FileExistsError:
                continue
    return folder


def prepare(recipe: Recipe) -> Training:
    """Open the data and build the model. Nothing is written yet."""
    name = _ready_made(recipe.model, recipe.weights)
    saved = None if name else _load(recipe.model, recipe.weights).with_logits()
    splits = _open_for(saved, recipe.data)
    train, validation, notes = _with_validation(splits)
    classes = _count_classes(splits, notes)

    model: nn.Block
    if saved is None:
        probes = train.shuffle(seed=0).take(_PROBED_SAMPLES)
        shape, sizing = _sizing(name, probes, train.sample_names() is not None, recipe.image_size)
        scaling = _scaling([sample for sample, _ in (probes.map(sizing) if sizing else probes)])
        model = models.BY_NAME[name](classes)
        model.build(Input((1, *shape)), seed=recipe.seed)
    else:
        if recipe.image_size:
            raise SettingError(f"{recipe.model} fixes the size of its pictures. Drop --image-size.")
        model, shape, sizing, scaling = saved, _sample_shape(saved), _saved_preparation(saved), []
    if recipe.freeze:
        model.freeze(*recipe.freeze)
    if saved is not None and (old := _count_outputs(saved)) != classes:
        model = saved.with_head(classes, seed=recipe.seed)
        notes.append(f"The head for {old:,} classes was replaced by a fresh one for {classes:,}.")

    summary = model.summary(Input((1, *shape))) if saved is None else model.summary()
    frozen = f" ({summary.frozen:,} frozen)" if summary.frozen else ""
    recipe = replace(
        recipe,
        batch_size=recipe.batch_size or _usual_batch_size(model, name),
        lr=recipe.lr or OPTIMIZERS[recipe.optimizer][1],
    )
    assert recipe.batch_size and recipe.lr
    held_out = "" if validation is None else f", {len(validation):,} to validate"
    notes[:0] = [
        f"Model: {recipe.model}, {summary.parameters:,} parameters{frozen}; "
        f"{recipe.optimizer} at {recipe.lr:g}, batches of {recipe.batch_size:,}",
        f"Data: {splits.name}, {classes:,} classes, {len(train):,} samples of "
        f"{'x'.join(map(str, shape))} to train{held_out}",
    ]
    augmentation = _augmentation(shape) if recipe.augment else []
    batches = _batches(train.shuffle(), [*sizing, *augmentation, *scaling], recipe.batch_size)
    if validation is not None:
        validation = _batches(validation, [*sizing, *scaling], recipe.batch_size)
    optimizer = OPTIMIZERS[recipe.optimizer][0](_schedule(recipe.schedule, recipe.lr, len(batches)))
    return Training(recipe, model, batches, validation, optimizer, notes)


def _ready_made(model: str, weights: str | None = None) -> str:
    """The name in `models.BY_NAME` that this stands for, or "" if it is a path."""
    name = model.lower().replace("-", "_")
    if weights and name in models.BY_NAME:
        raise SettingError(f"--weights goes with a Caffe prototxt, not with {name}. Name one as the model.")
    return name if name in models.BY_NAME else ""


def _load(model: str, weights: str | None) -> Model:
    if not Path(model).exists():
        raise SettingError(f"{model} does not exist, and is none of the models {', '.join(models.BY_NAME)}.")
    return load(model, weights)


def _sample_shape(model: Model) -> Shape:
    shapes = model.input_shapes
    if len(shapes) != 1 or not isinstance(shapes[0], tuple) or any(isinstance(x, tuple) for x in shapes[0]):
        raise ShapeError(
            f"This command needs a model with one input, but this takes {shapes}. Use a Trainer."
        )
    return shapes[0][1:]


def _count_outputs(model: Model) -> int:
    with tracing():
        scores = model(Input((model.fixed_batch or 1, *_sample_shape(model))))
    if not isinstance(scores, Tensor) or scores.ndim != 2:
        raise ShapeError("This command needs a model that gives one score for each class. Use a Trainer.")
    return scores.shape[1]


def _usual_batch_size(model: nn.Block, name: str) -> int:
    return (isinstance(model, Model) and model.fixed_batch) or (32 if name == "mlp" else 64)


def _open_for(saved: Model | None, data: str) -> Splits:
    """If the data has the saved model's own classes, they keep the model's numbers."""
    splits = open_data(data)
    known, found = saved and saved.class_names, splits.train and splits.train.class_names
    if known and found and known != found and sorted(known) == sorted(found):
        return open_data(data, class_names=known)
    return splits


def _with_validation(splits: Splits) -> tuple[Dataset, Dataset | None, list[str]]:
    if not splits.train:
        raise DataError(f"{splits.name} has no training samples. Name data that has a training split.")
    if splits.test or not (held := len(splits.train) // 10):
        return splits.train, splits.test or None, []
    train, validation = splits.train.split([len(splits.train) - held, held])
    return train, validation, ["The data has no validation split, so a tenth of it is held out."]


def _count_classes(splits: Splits, notes: list[str]) -> int:
    assert splits.train is not None
    counts = splits.train.class_counts()
    classes = len(splits.train.class_names or ()) or max(counts) + 1
    if not splits.train.class_names and classes > max(_MOST_EMPTY_CLASSES, 2 * len(counts)):
        raise DataError(
            f"{splits.name} has label {max(counts):,}, but only {len(counts):,} different labels. "
            "Correct that label, or number the classes from 0."
        )
    if classes < 2:
        raise DataError(
            f"A classifier needs two or more classes, but {splits.name} has labels {list(counts)}."
        )
    if not splits.train.class_names and min(counts) > 0:
        notes.append(f"Labels count from 0, but the lowest here is {min(counts)}: lower classes stay empty.")
    return classes


def _sizing(
    name: str, probes: Dataset, from_files: bool, side: int | None
) -> tuple[Shape, list[vision.Transform]]:
    """The shape of a sample as a ready-made model will see it, and the steps that give it that shape."""
    shape = next(iter(probes.take(1)))[0].shape
    if len(shape) != 3:
        if name != "mlp" or side:
            raise DataError(
                f"Samples of shape {shape} are not pictures. Use --model mlp, and no --image-size."
            )
        return shape, []
    if side is None and not from_files:
        return shape, []
    if side is None and (max(shape[1:]) > _LARGEST_KEPT_SIDE or any(x.shape != shape for x, _ in probes)):
        side = _SAMPLE_SHAPES.get(name, _CIFAR_SHAPE)[-1]
    size = (side, side) if side else shape[1:]
    return (shape[0], *size), [vision.Resize(size)]


def _scaling(probes: Sequence[Array]) -> list[vision.Transform]:
    """Pixels get zero mean and unit variance. Other values are taken to be prepared already."""
    are_pixels = all(each.ndim == 3 and each.min() >= 0 for each in probes)
    if not are_pixels or (probes[0].dtype.kind == "f" and max(each.max() for each in probes) <= 1):
        return []
    mean = np.mean([each.mean((1, 2), np.float64) for each in probes], 0)
    square = np.mean([np.square(each, dtype=np.float64).mean((1, 2)) for each in probes], 0)
    deviation = np.sqrt(np.maximum(square - mean**2, 1))
    # Rounded, so that a run resumed on another machine finds the same values.
    return [vision.Normalize(mean.round(1).tolist(), deviation.round(1).tolist())]


def _saved_preparation(model: Model) -> list[vision.Transform]:
    shape = _sample_shape(model)
    if len(shape) == 3:
        return vision.preparation(model.preprocessing, shape)
    return [vision.from_spec(spec) for spec in model.preprocessing]


def _augmentation(shape: Shape) -> list[vision.Transform]:
    if len(shape) != 3:
        raise DataError(f"--augment crops and flips pictures, but these samples have shape {shape}.")
    return [vision.RandomCrop(shape[1:], padding=max(min(shape[1:]) // 8, 1)), vision.RandomHorizontalFlip()]


def _batches(samples: Dataset, steps: Sequence[vision.Transform], size: int) -> Dataset:
    return (samples.map(steps) if steps else samples).batch(size)


def _schedule(name: str, lr: float, steps_per_epoch: int) -> float | optim.Schedule:
    """The inverse one ignores the run's length, so an extended run equals one that was long at once."""
    if name == "constant":
        return lr
    halving = max(steps_per_epoch // 2, _SHORTEST_HALVING_STEPS)
    decay = optim.Cosine(lr) if name == "cosine" else optim.Inverse(lr, gamma=1 / halving)
    return optim.WarmUp(decay, steps=min(steps_per_epoch, _WARM_UP_STEPS))


def evaluate(
    model: str,
    data: str,
    split: str | None,
    batch_size: int | None,
    weights: str | None = None,
    **engine: Any,
) -> dict[str, Any]:
    """A saved classifier's loss and accuracy: on `split`, or else on the test split if there is one."""
    saved = load_trained(model, weights).with_logits()
    splits = open_data(data, class_names=saved.class_names)
    split = split or ("test" if splits.test else "all")
    if not (samples := splits.test if split == "test" else splits.train):
        raise DataError(f"{splits.name} has no {split} samples.")
    if samples.class_names and not saved.class_names and len(samples.class_names) != _count_outputs(saved):
        raise DataError(
            f"{splits.name} has {len(samples.class_names):,} classes, but {model} has "
            f"{_count_outputs(saved):,} and no names to match them by. Give data with every class, "
            "or a list file with the model's class numbers."
        )
    batches = _batches(samples, _saved_preparation(saved), batch_size or _usual_batch_size(saved, ""))
    with Trainer(saved, nn.CrossEntropy(), metrics=[Accuracy()], **engine) as trainer:
        return trainer.evaluate(batches) | {"samples": len(samples), "split": split}


def _open_model(
    model: str, shape: Shape | None, classes: int | None, weights: str | None
) -> tuple[nn.Block, Shape | None]:
    """A ready-made model with the shape of its samples, or a saved one, which knows its own."""
    if name := _ready_made(model, weights):
        return models.BY_NAME[name](classes or 10), shape or _SAMPLE_SHAPES.get(name, _CIFAR_SHAPE)
    if shape or classes:
        raise SettingError(f"--input-shape and --classes are for the models {', '.join(models.BY_NAME)}.")
    return _load(model, weights), None


def summarize(model: str, shape: Shape | None, classes: int | None, weights: str | None = None) -> nn.Summary:
    block, shape = _open_model(model, shape, classes, weights)
    return block.summary(Input((N, *shape))) if shape else block.summary()


def profile(
    model: str,
    shape: Shape | None,
    classes: int | None,
    *,
    batch_size: int | None,
    optimizer: str,
    repeats: int,
    weights: str | None = None,
    **engine: Any,
) -> Profile:
    """Training steps on random samples and labels."""
    block, shape = _open_model(model, shape, classes, weights)
    if isinstance(block, Model):
        block = block.with_logits()
        shape, classes = _sample_shape(block), _count_outputs(block)
    batch = (batch_size or _usual_batch_size(block, _ready_made(model)), *(shape or ()))
    require_memory(4 * math.prod(batch), f"A batch of shape {batch}", "Use a smaller batch")
    rng, (rule, lr) = np.random.default_rng(0), OPTIMIZERS[optimizer]
    x, y = rng.random(batch, np.float32), rng.integers(classes or 10, size=batch[0])
    with Trainer(block, nn.CrossEntropy(), rule(lr), **engine) as trainer:
        return trainer.profile(x, y, repeats=repeats)
