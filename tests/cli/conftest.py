import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from trivet.cli import main


@pytest.fixture
def trivet(tmp_path, monkeypatch):
    """Runs a command in an empty working directory, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def photos(tmp_path):
    """Writes a folder for each class, of noisy pictures in the colour that the class is named after."""
    rng = np.random.default_rng(0)

    def write(name, classes=("red", "green", "blue"), *, count=12, size=None):
        for colour in classes:
            (folder := tmp_path / name / colour).mkdir(parents=True)
            for number in range(count):
                plain = np.asarray(Image.new("RGB", size or tuple(rng.integers(14, 40, 2)), colour))
                noisy = plain * 0.7 + rng.uniform(0, 70, plain.shape)
                Image.fromarray(noisy.astype(np.uint8)).save(folder / f"{number}.png")
        return tmp_path / name

    return write
