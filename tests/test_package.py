import subprocess
import sys

import pytest

import trivet


def modules_after(code):
    program = f"import sys, trivet; {code}; print(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_imports_wait_until_they_are_needed():
    assert "numpy" not in modules_after("trivet.TrivetError")
    assert not {"rich", "safetensors", "PIL", "pooch", "matplotlib", "torch"} & modules_after(
        "trivet.Trainer"
    )


@pytest.mark.parametrize("name", sorted(set(trivet.__all__) - {"__version__"}))
def test_every_public_name_is_what_it_says(name):
    assert getattr(trivet, name).__name__.split(".")[-1] == name
    assert name in dir(trivet)


def test_an_unknown_name():
    with pytest.raises(AttributeError, match="no attribute 'Trainor'"):
        trivet.Trainor  # noqa: B018
