"""Which stages a model needs, in what order, and on which images."""

from collections.abc import Callable
from typing import Any

from pml_torch import checkpoint
from pml_torch.data import splits
from pml_torch.data.sample import Sample
from pml_torch.learning.stage import Stage
from pml_torch.learning.stages.edges import EdgeStage
from pml_torch.learning.stages.pairs import fit_pairs
from pml_torch.learning.stages.pml import ParametricMinLoss
from pml_torch.learning.stages.problems import Problems
from pml_torch.learning.stages.ranker import RankerStage
from pml_torch.learning.stages.regions import RegionStage
from pml_torch.learning.stages.representation import RepresentationStage
from pml_torch.learning.stages.symmetry import SymmetryStage
from pml_torch.learning.stages.vgg import fit_vgg
from pml_torch.learning.store import Store
from pml_torch.learning.views import View, views_of


class Schedule:
    def __init__(self, store: Store, samples: list[Sample], settings: dict[str, Any]) -> None:
        self.store, self.model, self.settings = store, store.model, settings
        # Later stages must see the heads' errors on new images, so some images are kept for them.
        self.early, self.late = splits.split_off(samples, settings["held_out"], "held")

    def run(self, fit: Callable[[Stage], None]) -> None:
        """Each stage is built only once the one before is trained, since it reads that one's outputs."""
        if self.settings["edges"]["steps"]:
            fit(EdgeStage(self.store, self._views(self.early, "edges"), self._options("edges")))
        if any(sample.has_objects for sample in self.early + self.late):
            self._proposals(fit, *self._split(has_objects=True))
        if self.model.networks.segmenter:
            self._hierarchy(fit, *self._split(has_objects=False))

    def _proposals(self, fit: Callable[[Stage], None], early: list[Sample], late: list[Sample]) -> None:
        store, model, settings = self.store, self.model, self.settings
        if model.networks.regions and settings["regions"]["steps"]:
            fit(RegionStage(store, self._views(early, "regions"), self._options("regions")))
        if "symmetry" in model.networks.energy.names and settings["symmetry"]["steps"]:
            fit(SymmetryStage(store, self._views(early, "symmetry"), self._options("symmetry")))
        if settings["learner"]["rounds"]:
            problems = Problems(store, self._views(late, "learner"))
            if skipped := problems.skipped():
                store.fabric.print(f"\nThe cue weights skip {skipped} object(s) that fill no superpixel by half.")
            fit(ParametricMinLoss(model, problems, settings["learner"]))
        if settings["ranker"]["steps"]:
            fit(RankerStage(store, self._views(late, "ranker"), self._options("ranker")))
        if model.networks.vgg and settings["vgg"]["images"]:
            fit_vgg(store, self._views(early, "vgg"))

    def _hierarchy(self, fit: Callable[[Stage], None], early: list[Sample], late: list[Sample]) -> None:
        settings = self.settings
        if early and settings["pairs"]["rounds"]:
            if settings["representation"]["steps"]:
                views = self._views(early, "representation")
                fit(RepresentationStage(self.store, views, self._options("representation")))
            fit_pairs(self.store, self._views(late, "pairs"), settings["pairs"])
            return
        inherited = settings["init"] and checkpoint.read(settings["init"])["config"].get("hierarchy")
        if not inherited or settings["edges"]["steps"] or inherited != self.model.config.hierarchy:
            self.store.fabric.print("\nNo full segmentations were trained on, so the hierarchy is the plain UCM.")
            self.model.networks.segmenter = self.model.config.hierarchy = None

    def _split(self, has_objects: bool) -> tuple[list[Sample], list[Sample]]:
        """The early and late samples with one kind of label. If either has none, it takes the other's."""
        early, late = ([s for s in part if s.has_objects == has_objects] for part in (self.early, self.late))
        return early or late, late or early

    def _options(self, stage: str) -> dict[str, Any]:
        return self.settings[stage] | {"seed": self.settings["seed"], "loaders": self.settings["trainer"]["loaders"]}

    def _views(self, samples: list[Sample], stage: str) -> list[View]:
        # A large set is not cached beyond what the stage will draw. `split_off` has shuffled it.
        own = self.settings[stage]
        needed = samples[: own["images"] if "images" in own else own["steps"] * own["batch"]]
        return [view for s in needed for view in views_of(s, s.truth(), self.model.config, own["scales"])]
