"""What can be shown of the CUDA path without a GPU, and the tests that need one."""

import threading

import numpy as np
import pytest
import torch
from conftest import assert_same
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

import pml_torch
from pml_torch import InputError
from pml_torch.inference.predictor import Predictor
from pml_torch.inference.tiling import TiledImage
from pml_torch.io.images import read_image
from pml_torch.modeling import region_pass
from pml_torch.runtime import host
from pml_torch.runtime.files import SAMPLES

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(scope="module")
def photos():
    return [Image.open(path).resize((160, 120)) for path in sorted(SAMPLES.glob("*.jpg"))]


@pytest.fixture
def small():
    model = pml_torch.load("fast", "cpu")
    model.config.min_side, model.config.superpixel_area = 160, 100
    return model


def agreement(found, expected, top):
    """The mean IoU of each of the `top` expected masks with its best match among as many found ones, and two more."""
    masks = found[: top + 2].masks().cpu()
    return np.mean([((masks & one).sum((1, 2)) / (masks | one).sum((1, 2))).max() for one in expected[:top].masks()])


def assert_alike(found, expected):
    """Rounding differs between batches and devices, and that can tip a watershed. The ranking must still agree."""
    assert agreement(found, expected, 3) > 0.8
    assert found.scores[:3].tolist() == pytest.approx(expected.scores[:3].tolist(), abs=0.08)


@pytest.mark.parametrize("ranker", ["learned", "closure"])
def test_a_batch_gives_the_single_results(small, photos, ranker):
    small.config.ranker, uniform = ranker, Image.new("RGB", (160, 120))
    images = [*photos, uniform, photos[0].resize((90, 120)), *photos[::-1]]
    singles = small.propose(images, 20)
    small.batch_size = 3
    for image, batched, single in zip(images, small.propose(images, 20), singles, strict=True):
        assert batched.size == single.size
        if image is not uniform:  # where nothing but rounding draws the superpixels
            assert_alike(batched, single)


def test_likeness_notices_another_order(proposals):
    with pytest.raises(AssertionError):
        assert_alike(proposals.with_masks(proposals.members.flip(0), proposals.scores, proposals.scores), proposals)


def test_a_batch_too_large_for_the_device_is_split_once(small, photos, monkeypatch):
    expected, candidates, sizes = small.propose(photos, 5), Predictor.candidates, []

    def cramped(predictor, tiles, labels):
        sizes.append(len(tiles))
        if len(tiles) > 1:
            raise torch.OutOfMemoryError
        return candidates(predictor, tiles, labels)

    monkeypatch.setattr(Predictor, "candidates", cramped)
    small.batch_size = 8
    for found, single in zip(small.propose(photos, 5), expected, strict=True):
        assert_same(found, single)
    assert sizes == [3, 1, 1, 1]


def test_a_bad_image_in_a_later_batch_is_named(small, photos):
    small.batch_size = 2
    with pytest.raises(InputError, match="absent.jpg"):
        small.propose([*photos, "absent.jpg"])


class Launches(TorchDispatchMode):
    """Counts the operators of this thread. The CPU pool's, which touch no device, are not seen."""

    count = hidden_waits = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += not operator.is_view
        self.hidden_waits += any(name in operator.name() for name in ("_local_scalar", "nonzero", "unique"))
        return operator(*args, **kwargs or {})


def test_launches_and_waits_do_not_grow_with_the_seeds(small, photos, monkeypatch):
    monkeypatch.setattr(region_pass, "CPU_PAIRS", 10**9)  # as on a GPU
    waits, to_host = [], host.to_host

    def counted(tensor):
        waits.append(threading.current_thread() is threading.main_thread())
        return to_host(tensor)

    monkeypatch.setattr(host, "to_host", counted)
    small.workers = 2

    def cost(images, seeds):
        small.config.seed_count = seeds
        tiles = TiledImage.of(read_image(photos[0]), small.config).tiles * images
        waits.clear()
        with Launches() as launches, small.networks.inference():
            small.predictor.candidates(tiles)
        return np.array([launches.count, sum(waits), launches.hidden_waits])

    few, many, wide = cost(2, 8), cost(2, 128), cost(6, 8)
    assert (few == many).all() and (few[1:] == wide[1:]).all()
    assert wide[0] - few[0] <= 4 * 8  # each further image adds only copies on the CPU
    assert few[1] <= 16 and few[2] == 0


@needs_cuda
@pytest.mark.parametrize("name", ["default", "fast", "fine", "paper"])
def test_cuda_finds_the_masks_that_the_cpu_does(photos, name):
    cpu, cuda = (pml_torch.load(name, device, ranker="learned") for device in ("cpu", "cuda"))
    cuda.batch_size = 2
    for found, expected in zip(cuda.propose(photos * 3), cpu.propose(photos) * 3, strict=True):
        assert found.members.is_cuda
        assert_alike(found, expected)


@needs_cuda
def test_cuda_answers_prompts_and_cuts_hierarchies(photo):
    model = pml_torch.load("default", "cuda")
    assert model.prepare(photo).prompt([(72, 30)]).masks()[:, 30, 72].all()
    assert model.hierarchy(photo).cut(regions=5).max() == 4
