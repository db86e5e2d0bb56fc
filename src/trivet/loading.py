"""`trivet.load`: a model from any file or folder that Trivet reads."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

from trivet.errors import FormatError
from trivet.training.checkpoints import newest_checkpoint
from trivet.training.files import read_container
from trivet.training.folder import RunFolder
from trivet.training.saving import Model


def load(path: str | PathLike[str]) -> Model:
    """The model in a saved file, a checkpoint or a run folder. Nothing in the file is run as code.

    A run that has not finished gives its newest sound checkpoint.
    """
    path = Path(path)
    if not path.exists():
        raise FormatError(f"{path} does not exist. Give a model file or a run folder.")
    if path.is_dir():
        folder = RunFolder(path)
        if not folder.model.exists():
            if checkpoint := newest_checkpoint(folder):
                return Model.from_contents(*checkpoint)
            raise FormatError(
                f"{path} is not a run folder: it has no {folder.model.name} and no checkpoints."
            )
        path = folder.model
    return Model.from_contents(path, *read_container(path))
