import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pml_torch
from pml_torch.runtime.files import SAMPLES

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
FIXTURES = Path(__file__).parent / "fixtures"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the labelled data sets are not beside the checkout")


def script(*arguments, **options):
    """Run Python in a new process, as a user would."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def assert_same(a, b):
    for name in ("superpixels", "members", "scores", "predicted_iou"):
        assert getattr(a, name).equal(getattr(b, name)), name


@pytest.fixture(scope="session")
def model():
    return pml_torch.load("fast", "cpu")


@pytest.fixture(scope="session")
def photo():
    return np.array(Image.open(SAMPLES / "coffee.jpg").resize((150, 100)))


@pytest.fixture(scope="session")
def proposals(model, photo):
    return model.propose(photo, top_k=60)
