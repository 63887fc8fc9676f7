"""The pipeline: image → scene → seeds → cuts → candidates → ranked proposals."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any, overload

import torch
from torch import Tensor, nn

from pml_torch.config import ModelConfig
from pml_torch.cuts.solve import parametric_min_cut
from pml_torch.energy.cue import Cue
from pml_torch.energy.energy import Energy
from pml_torch.energy.grouping import contour_gap
from pml_torch.errors import InputError
from pml_torch.hierarchy.segmenter import Segmenter
from pml_torch.inference import batching, candidates
from pml_torch.inference.prompts import PreparedImage
from pml_torch.inference.request import Request
from pml_torch.inference.tiling import Pool
from pml_torch.io.images import ImageLike, read_image, resize
from pml_torch.modeling import vgg
from pml_torch.modeling.backbone import Backbone, Frozen
from pml_torch.modeling.contours import DETAIL_STRIDE, WIDTHS, EdgeDetector
from pml_torch.modeling.region_network import RegionNetwork
from pml_torch.ranking.closure import closure_quality
from pml_torch.ranking.learned import LearnedRanker, describe
from pml_torch.ranking.ordering import select
from pml_torch.regions import merging
from pml_torch.runtime import host
from pml_torch.structures.graph import RegionGraph
from pml_torch.structures.hierarchy import Hierarchy
from pml_torch.structures.proposals import Proposals, check_top_k
from pml_torch.structures.scene import Scene
from pml_torch.structures.seeds import Seeds, colour_seeds, location_seeds

FORMAT_VERSION = 1
RANKERS = ("learned", "closure", *vgg.VARIANTS)


class Proposer(nn.Module):
    """Turns images into ranked object masks. `pml_torch.load` builds a trained one."""

    def __init__(
        self, config: ModelConfig, backbone_dir: str | os.PathLike | None = None, cues: Sequence[type[Cue]] = ()
    ) -> None:
        super().__init__()
        if config.ranker not in RANKERS:
            raise InputError(f"the ranker must be one of {', '.join(RANKERS)}, not {config.ranker!r}")
        self.config = config
        self.workers: int | None = None  # threads of the CPU pool; by default, as many as torch uses
        self.batch_size: int | None = None  # images worked together; by default 32 on a GPU and 1 on a CPU
        self.solver = "numba"
        self.backbone = Backbone(config.backbones, backbone_dir)
        self.edges = EdgeDetector(self.backbone.channels, self.backbone.strides)
        channels = WIDTHS[DETAIL_STRIDE] + sum(self.backbone.channels[1:])
        self.regions = RegionNetwork(channels, self.backbone.channels[-1]) if config.learned_cues else None
        self.energy = Energy(config.cues, {cue.__name__: cue for cue in cues})
        self.ranker = LearnedRanker(channels)
        self.vgg = vgg.VggRanker(backbone_dir) if config.ranker in vgg.VARIANTS else None
        self.segmenter = None
        if config.hierarchy:
            self.segmenter = Segmenter(self.backbone.channels, self.backbone.strides, config.hierarchy)

    @property
    def device(self) -> torch.device:
        return self.energy.weights.device

    @property
    def cue_weights(self) -> dict[str, float]:
        """Each cue's name and its learned weight."""
        return dict(zip(self.energy.names, self.energy.weights.tolist()))

    @property
    def batches(self) -> bool:
        """Whether images can share a scene. Colour seeds, the symmetry detector and users' cues take one at a time."""
        return not (self.config.mixture_components or "symmetry" in self.energy.names or self.energy.is_custom)

    @overload
    def propose(self, image: ImageLike, top_k: int = ..., superpixels: Any = ...) -> Proposals: ...

    @overload
    def propose(
        self, image: list[Any] | tuple[Any, ...], top_k: int = ..., superpixels: Any = ...
    ) -> list[Proposals]: ...

    def propose(self, image: Any, top_k: int = 1000, superpixels: Any = None) -> Proposals | list[Proposals]:
        """At most `top_k` masks for a path, PIL image, array or tensor; or a list of results for a list of them.

        `superpixels` replaces the model's own: a label map [H, W], a `ucm2` or a file of either, one for each image.
        """
        check_top_k(top_k)
        if not isinstance(image, list | tuple):
            return self.propose([image], top_k, [superpixels])[0]
        given = [None] * len(image) if superpixels is None else superpixels
        if not isinstance(given, list | tuple) or len(given) != len(image):
            raise InputError("a list of images needs a list of superpixels of the same length")
        results = []
        readers = (partial(Request.of, one, self.config, own) for one, own in zip(image, given))
        with closing(batching.stream(self, readers, top_k)) as stream:
            for result in stream:
                if isinstance(result, InputError):
                    raise result
                results.append(result.to(self.device))
        return results

    def prepare(self, image: ImageLike) -> PreparedImage:
        """Do the work that every prompt on this image shares."""
        pixels = read_image(image).pixels
        with self.inference():
            return PreparedImage(self, self.observe(pixels)[0], (pixels.shape[1], pixels.shape[2]))

    def hierarchy(self, image: ImageLike) -> Hierarchy:
        """Nested segmentations of an image: the learned ones if the model has that head, and else its plain UCM."""
        pixels = read_image(image).pixels
        with self.inference():
            scene, maps = self.observe(pixels)
            merges, levels = self.segmenter(scene, maps) if self.segmenter else (scene.merges, scene.levels)
            return Hierarchy.at_size(scene.graph.labels, merges, levels, (pixels.shape[1], pixels.shape[2]))

    def forward(self, image: Any, top_k: int = 1000) -> Proposals | list[Proposals]:
        return self.propose(image, top_k)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """No dropout, whatever mode a module that holds this one is in."""
        was_training = self.training
        try:
            if was_training:
                self.eval()
            yield
        finally:
            if was_training:
                self.train()

    @contextmanager
    def inference(self) -> Iterator[None]:
        """`evaluating`, and in this thread no gradients or autocast."""
        with self.evaluating(), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            yield

    def observe(self, pixels: Tensor) -> tuple[Scene, list[Tensor]]:
        """The scene and the backbone's maps of one image's uint8 pixels [3, H, W], at their working size."""
        batch = resize(pixels, self.config.working_size(*pixels.shape[1:]))[None].to(self.device)
        maps = self.backbone(batch)
        return self.encoded(next(self.scenes(batch, maps))[1]), maps

    def pools(self, pixels: Tensor, labels: Tensor | None = None) -> list[Pool]:
        """The scored candidates of each of a batch of uint8 images [B, 3, H, W], on the CPU."""
        pixels, found = host.to_device(pixels, self.device), dict[int, Pool]()
        for chosen, scene in self.scenes(pixels, self.backbone(pixels), labels):
            found |= dict(zip(chosen, self.score(scene, *self.candidates(self.encoded(scene)))))
        return [found[index] for index in range(len(pixels))]

    def scenes(
        self, pixels: Tensor, maps: list[Tensor], labels: Tensor | None = None
    ) -> Iterator[tuple[list[int], Scene]]:
        """As `Scene.batches`."""
        logits, detail = self.edges(maps)
        edge_maps = logits[..., : pixels.shape[2], : pixels.shape[3]].sigmoid()
        scaled = [feature_map / scale for feature_map, scale in zip(maps[1:], self.edges.scales[1:])]
        detail = detail / detail.std((1, 2, 3), keepdim=True).clamp_min(1e-3)
        pooled = [(detail, DETAIL_STRIDE), *zip(scaled, self.backbone.strides[1:])]
        return Scene.batches(pixels, edge_maps, pooled, self.config, self.workers, labels)

    def encoded(self, scene: Scene) -> Scene:
        scene.encoding = self.regions.encode(scene) if self.regions else None
        return scene

    def believed(self, scene: Scene, seeds: Seeds) -> Seeds:
        seeds.belief = self.regions(scene, seeds, self.workers)[-1] if self.regions else None
        return seeds

    def candidates(self, scene: Scene) -> tuple[Seeds, list[Tensor]]:
        """The location seeds, and for each image the pruned masks bool [C, n] of all its seeds, on the CPU."""
        config, graph = self.config, scene.graph
        seeds = self.believed(scene, location_seeds(scene, config.seed_count, self.workers))
        families = [seeds, *([colour_seeds(scene, config.mixture_components)] if config.mixture_components else [])]
        spans = [self.energy.lambda_range(family) for family in families]
        unaries = zip(*(graph.split_nodes(self.energy.unary(scene, family)) for family in families))
        on_edges = graph.split_pairs(torch.stack([self.energy.edge_weights(scene), contour_gap(scene)], 1))
        merges = host.to_host(scene.merges).view(graph.images, len(graph.parts[0]) - 1, 2)

        def of_image(
            part: RegionGraph, unaries: list[Tensor], on_edges: Tensor, merges: Tensor, workers: int | None
        ) -> Tensor:
            (weights, gap), found = on_edges.T, []
            for unary, span in zip(unaries, spans):
                thresholds = parametric_min_cut(part.edges, weights, unary, part.area, span, workers, self.solver)
                pinned = unary == -torch.inf
                found.append(
                    candidates.from_cuts(part, thresholds, pinned, config.area_step, config.whole_cuts, workers)
                )
            members = torch.cat(
                found + ([host.run(merging.merged_regions, merges)] if config.hierarchy_candidates else [])
            )
            members = members[candidates.distinct(members, part.area)]
            if config.cluster_overlap == 1:
                return members
            closure = closure_quality(part, gap, members, workers)
            return members[select(members, part.area, part.boxes, closure, len(members), 0, config.cluster_overlap)[0]]

        return seeds, host.map_images(of_image, graph.parts, unaries, on_edges, merges, workers=self.workers)

    def score(self, scene: Scene, seeds: Seeds, masks: list[Tensor]) -> list[Pool]:
        graph = scene.graph
        if self.config.ranker == "learned":
            logits = self.ranker(graph.tables(scene.features), *describe(scene, seeds, masks, self.workers))
            scores = [own[: len(members)].T for own, members in zip(host.to_host(logits.sigmoid()), masks)]
        elif self.vgg and self.config.ranker in vgg.VARIANTS:
            rows = zip(scene.pixels.chunk(graph.images, 1), graph.parts, masks)
            boxes = [(pixels, candidates.mask_boxes(members, part.boxes)) for pixels, part, members in rows]
            scores = [host.to_host(self.vgg(*image, self.config.ranker)).expand(2, -1) for image in boxes]
        else:
            gaps = graph.split_pairs(contour_gap(scene))
            qualities = host.map_images(closure_quality, graph.parts, gaps, masks, workers=self.workers)
            scores = [quality.expand(2, -1) for quality in qualities]
        return [Pool(part.labels, members, *both) for part, members, both in zip(graph.parts, masks, scores)]

    def export(self) -> dict[str, Any]:
        """What `model.pt` holds: plain values, and the tensors that are not a pretrained network's."""
        frozen = tuple(f"{name}." for name, module in self.named_modules() if isinstance(module, Frozen))
        state = {key: value.cpu().clone() for key, value in self.state_dict().items() if not key.startswith(frozen)}
        return {"format": "pml-torch", "version": FORMAT_VERSION, "config": asdict(self.config), "state": state}
