"""What `trivet train` does: from a recipe to a run in a folder."""

from __future__ import annotations

import itertools
import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from trivet import models, nn, optim
from trivet.data import Dataset
from trivet.errors import SettingError
from trivet.graph import Input
from trivet.recipes.classifiers import count_outputs, load_saved, ready_made, sample_shape, usual_batch_size
from trivet.recipes.recipe import OPTIMIZERS, RECIPE_FILE, Recipe, make_schedule
from trivet.recipes.samples import (
    augmentation_steps,
    batched,
    count_classes,
    open_data_for,
    saved_preparation,
    scaling_steps,
    sizing_steps,
    with_validation,
)
from trivet.training import Accuracy, Listener, Run, TensorBoard, Trainer
from trivet.training.files import write_atomically, writing
from trivet.training.team import current_team

RUNS = Path("runs")
_PROBED_SAMPLES = 256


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
            and not ready_made(recipe.model)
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
            folder = out or team.on_leader(lambda: _new_folder(ready_made(recipe.model) or "fine-tuned"))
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
    name = ready_made(recipe.model, recipe.weights)
    saved = None if name else load_saved(recipe.model, recipe.weights).with_logits()
    splits = open_data_for(saved, recipe.data)
    train, validation, notes = with_validation(splits)
    classes = count_classes(splits, notes)

    model: nn.Block
    if saved is None:
        probes = train.shuffle(seed=0).take(_PROBED_SAMPLES)
        shape, sizing = sizing_steps(name, probes, train.sample_names() is not None, recipe.image_size)
        scaling = scaling_steps([sample for sample, _ in (probes.map(sizing) if sizing else probes)])
        model = models.BY_NAME[name](classes)
        model.build(Input((1, *shape)), seed=recipe.seed)
    else:
        if recipe.image_size:
            raise SettingError(f"{recipe.model} fixes the size of its pictures. Drop --image-size.")
        model, shape, sizing, scaling = saved, sample_shape(saved), saved_preparation(saved), []
    if recipe.freeze:
        model.freeze(*recipe.freeze)
    if saved is not None and (old := count_outputs(saved)) != classes:
        model = saved.with_head(classes, seed=recipe.seed)
        notes.append(f"The head for {old:,} classes was replaced by a fresh one for {classes:,}.")

    summary = model.summary(Input((1, *shape))) if saved is None else model.summary()
    frozen = f" ({summary.frozen:,} frozen)" if summary.frozen else ""
    recipe = replace(
        recipe,
        batch_size=recipe.batch_size or usual_batch_size(model, name),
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
    augmentation = augmentation_steps(shape) if recipe.augment else []
    batches = batched(train.shuffle(), [*sizing, *augmentation, *scaling], recipe.batch_size)
    if validation is not None:
        validation = batched(validation, [*sizing, *scaling], recipe.batch_size)
    optimizer = OPTIMIZERS[recipe.optimizer][0](make_schedule(recipe.schedule, recipe.lr, len(batches)))
    return Training(recipe, model, batches, validation, optimizer, notes)
