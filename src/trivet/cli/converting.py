"""`trivet convert`."""

from __future__ import annotations

from pathlib import Path

import click

from trivet.cli.options import weights_option
from trivet.errors import SettingError


@click.command()
@click.argument("model")
@weights_option
@click.option("-o", "--out", required=True, type=click.Path(path_type=Path), metavar="OUT.safetensors")
def convert(model: str, weights: str | None, out: Path) -> None:
    """Write a model as one of Trivet's own files.

    MODEL is a Caffe prototxt, a run folder or a model file.
    """
    if out.suffix.lower() != ".safetensors":
        kind = "ONNX output is" if out.suffix.lower() == ".onnx" else f"The format of {out.name} is"
        raise SettingError(f"{kind} not supported. Give -o a name that ends in .safetensors.")
    from trivet.loading import load_trained
    from trivet.training import save

    save(load_trained(model, weights), out)
    click.echo(f"Wrote {click.format_filename(out)}")
