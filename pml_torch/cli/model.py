"""Everything that the commands ask of a model."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

from pml_torch import checkpoint
from pml_torch.cli.options import claim_device, selection
from pml_torch.errors import InputError
from pml_torch.inference.tiling import TiledImage
from pml_torch.io.image import Image
from pml_torch.outputs import viewer
from pml_torch.outputs.job import Job
from pml_torch.runtime.digest import digest
from pml_torch.runtime.jit import announce_compilation
from pml_torch.structures.hierarchy import Hierarchy
from pml_torch.structures.proposals import Proposals


class Model:
    def __init__(self, arguments: argparse.Namespace) -> None:
        announce_compilation()
        chosen = selection(arguments)
        self._model = checkpoint.load(
            arguments.model, claim_device(arguments), arguments.backbone_dir, ranker=arguments.ranker
        )
        self._model.workers, self._model.solver = arguments.workers, arguments.solver
        self._selection = chosen.over(self._model.config.selection)

    def signature(self) -> str:
        return digest(checkpoint.content(self._model), asdict(self._selection))

    def image(self, job: Job) -> Image:
        return job.image(self._selection)

    def proposals(self, jobs: list[Job], top_k: int) -> Iterator[Proposals | InputError]:
        """In order, and in batches where the device gains from them."""

        def tiled(job: Job) -> TiledImage:
            return TiledImage.of(self.image(job), self._model.config, job.superpixels)

        return self._model.stream((partial(tiled, job) for job in jobs), top_k)

    def prompt(self, image: Image, points: Any, not_points: Any, box: Any) -> Proposals:
        return self._model.prepare(image).prompt(points, not_points, box)

    def hierarchy(self, image: Image) -> Hierarchy:
        return self._model.hierarchy(image)

    def page(self, name: str, image: Image, proposals: Proposals) -> str:
        with self._model.networks.inference():
            scene = self._model.predictor.observe(image.pixels)
            return viewer.page(name, image.pixels, proposals, scene, self._model.networks.energy)
