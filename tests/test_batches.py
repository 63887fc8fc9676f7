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
from pml_torch.io.images import read_image
from pml_torch.modeling import region_network
from pml_torch.proposer import Proposer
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


def assert_finds(found, expected, least=0.9):
    masks = found.masks().cpu()
    for mask in expected[:3].masks():
        assert ((masks & mask).sum((1, 2)) / (masks | mask).sum((1, 2))).max() > least


@pytest.mark.parametrize("ranker", ["learned", "closure"])
def test_a_batch_gives_the_single_results(small, photos, ranker, monkeypatch):
    small.config.ranker, uniform = ranker, Image.new("RGB", (160, 120))
    images = [*photos, uniform, photos[0].resize((90, 120)), *photos[::-1]]
    singles = small.propose(images, 20)
    # Convolutions round differently in a batch, and that can tip a watershed. Everything after them must agree.
    backbone, edges = small.backbone.forward, small.edges.forward
    monkeypatch.setattr(small.backbone, "forward", lambda x: list(map(torch.cat, zip(*map(backbone, x.split(1))))))
    monkeypatch.setattr(
        small.edges, "forward", lambda x: map(torch.cat, zip(*map(edges, zip(*(m.split(1) for m in x)))))
    )
    small.batch_size = 3
    for batched, single in zip(small.propose(images, 20), singles, strict=True):
        assert batched.superpixels.equal(single.superpixels)
        assert batched.scores[:3].tolist() == pytest.approx(single.scores[:3].tolist(), abs=1e-3)
        assert_finds(batched, single, 0.99)


def test_a_batch_too_large_for_the_device_is_split(small, photos, monkeypatch):
    expected, pools = small.propose(photos, 5), Proposer.pools

    def cramped(model, pixels, labels):
        if len(pixels) > 1:
            raise torch.OutOfMemoryError
        return pools(model, pixels, labels)

    monkeypatch.setattr(Proposer, "pools", cramped)
    small.batch_size = 8
    for found, single in zip(small.propose(photos, 5), expected, strict=True):
        assert_same(found, single)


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
    monkeypatch.setattr(region_network, "CPU_PAIRS", 10**9)  # as on a GPU
    waits, to_host = [], host.to_host

    def counted(tensor):
        waits.append(threading.current_thread() is threading.main_thread())
        return to_host(tensor)

    monkeypatch.setattr(host, "to_host", counted)
    small.workers = 2

    def cost(images, seeds):
        small.config.seed_count = seeds
        batch = read_image(photos[0]).pixels.expand(images, -1, -1, -1)
        waits.clear()
        with Launches() as launches, small.inference():
            small.pools(batch)
        return np.array([launches.count, sum(waits), launches.hidden_waits])

    few, many, wide = cost(2, 8), cost(2, 128), cost(6, 8)
    assert (few == many).all() and (few[1:] == wide[1:]).all()
    assert wide[0] - few[0] <= 4 * 8  # each further image adds only copies on the CPU
    assert few[1] <= 16 and few[2] <= 1  # the one is the range of λ, read from a copy on the CPU


@needs_cuda
@pytest.mark.parametrize("name", ["default", "fast", "fine", "paper"])
def test_cuda_finds_the_masks_that_the_cpu_does(photos, name):
    cpu, cuda = (pml_torch.load(name, device, ranker="learned") for device in ("cpu", "cuda"))
    cuda.batch_size = 2
    for found, expected in zip(cuda.propose(photos * 3), cpu.propose(photos) * 3, strict=True):
        assert found.members.is_cuda
        assert_finds(found, expected, 0.8)


@needs_cuda
def test_cuda_answers_prompts_and_cuts_hierarchies(photo):
    model = pml_torch.load("default", "cuda")
    assert model.prepare(photo).prompt([(72, 30)]).masks()[:, 30, 72].all()
    assert model.hierarchy(photo).cut(regions=5).max() == 4
