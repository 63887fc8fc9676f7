"""The pipeline: image → scene → seeds → cuts → candidates → ranked proposals."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, overload

import torch
from torch import Tensor, nn

from pml_torch import candidates, host, tiling
from pml_torch.backbone import Backbone, Frozen
from pml_torch.config import ModelConfig
from pml_torch.cues.contract import Cue
from pml_torch.energy import Energy
from pml_torch.errors import InputError
from pml_torch.hierarchy.segmenter import Segmenter
from pml_torch.hierarchy.tree import Hierarchy
from pml_torch.images import ImageLike, read_image, resize
from pml_torch.prompts import PreparedImage
from pml_torch.proposals import Proposals, check_top_k
from pml_torch.ranking import vgg
from pml_torch.ranking.closure import closure_quality
from pml_torch.ranking.learned import LearnedRanker, describe
from pml_torch.ranking.ordering import select
from pml_torch.region_network import RegionNetwork
from pml_torch.regions import merging
from pml_torch.regions.edges import DETAIL_STRIDE, WIDTHS, EdgeDetector
from pml_torch.regions.resampling import resize_labels
from pml_torch.scene import Scene
from pml_torch.seeds import Seeds, colour_seeds, location_seeds
from pml_torch.tiling import Pool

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

    @overload
    def propose(self, image: ImageLike, top_k: int = ...) -> Proposals: ...

    @overload
    def propose(self, image: list[Any] | tuple[Any, ...], top_k: int = ...) -> list[Proposals]: ...

    def propose(self, image: Any, top_k: int = 1000) -> Proposals | list[Proposals]:
        """At most `top_k` masks for a path, PIL image, array or tensor; or a list of results for a list of them."""
        check_top_k(top_k)
        if isinstance(image, list | tuple):
            return [self.propose(one, top_k) for one in image]
        pixels = read_image(image)
        with self.inference():
            return self.order(self.pool(pixels), (pixels.shape[1], pixels.shape[2]), top_k)

    def prepare(self, image: ImageLike) -> PreparedImage:
        """Do the work that every prompt on this image shares."""
        pixels = read_image(image)
        with self.inference():
            return PreparedImage(self, self.observe(pixels), (pixels.shape[1], pixels.shape[2]))

    def hierarchy(self, image: ImageLike) -> Hierarchy:
        """Nested segmentations of an image: the learned ones if the model has that head, and else its plain UCM."""
        original = read_image(image)
        with self.inference():
            pixels = resize(original, self.config.working_size(*original.shape[1:])).to(self.device)
            maps = self.backbone(pixels[None])
            scene = self.encoded(self.scene(pixels, maps))
            merges, levels = self.segmenter(scene, maps) if self.segmenter else (scene.merges, scene.levels)
            return Hierarchy.at_size(scene.graph.labels, merges, levels, (original.shape[1], original.shape[2]))

    def forward(self, image: Any, top_k: int = 1000) -> Proposals | list[Proposals]:
        return self.propose(image, top_k)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """No gradients, dropout or autocast, whatever mode a module that holds this one is in."""
        was_training = self.training
        try:
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                if was_training:
                    self.eval()
                yield
        finally:
            if was_training:
                self.train()

    def observe(self, pixels: Tensor) -> Scene:
        """The scene of uint8 pixels [3, H, W], at their working size."""
        pixels = resize(pixels, self.config.working_size(*pixels.shape[1:])).to(self.device)
        return self.encoded(self.scene(pixels, self.backbone(pixels[None])))

    def scene(self, pixels: Tensor, maps: list[Tensor]) -> Scene:
        logits, detail = self.edges(maps)
        edge_maps = logits[0, :, : pixels.shape[1], : pixels.shape[2]].sigmoid()
        scaled = [(feature_map[0] / scale) for feature_map, scale in zip(maps[1:], self.edges.scales[1:])]
        pooled = [(detail[0] / detail.std().clamp_min(1e-3), DETAIL_STRIDE), *zip(scaled, self.backbone.strides[1:])]
        return Scene.of(pixels, edge_maps, pooled, self.config)

    def encoded(self, scene: Scene) -> Scene:
        scene.encoding = self.regions.encode(scene) if self.regions else None
        return scene

    def believed(self, scene: Scene, seeds: Seeds) -> Seeds:
        seeds.belief = self.regions(scene, seeds, self.workers)[-1] if self.regions else None
        return seeds

    def cut(self, scene: Scene, families: list[Seeds]) -> Tensor:
        """The masks bool [C, n] from the cuts of each family of seeds, repeats included."""
        edge_weights, step, whole = self.energy.edge_weights(scene), self.config.area_step, self.config.whole_cuts
        members = []
        for seeds in families:
            thresholds = self.energy.cut(scene, edge_weights, seeds, self.workers, self.solver)
            members.append(candidates.from_cuts(scene.graph, thresholds, seeds.positive, step, whole, self.workers))
        return torch.cat(members)

    def candidates(self, scene: Scene) -> tuple[Seeds, Tensor]:
        """The location seeds, and the pruned masks bool [C, n] of all seeds."""
        config, graph = self.config, scene.graph
        seeds = self.believed(scene, location_seeds(scene, config.seed_count))
        colours = [colour_seeds(scene, config.mixture_components)] if config.mixture_components else []
        members = self.cut(scene, [seeds, *colours])
        if config.hierarchy_candidates:
            members = torch.cat([members, host.run(merging.merged_regions, scene.merges)])
        members = members[candidates.distinct(members, graph.area)]
        if config.cluster_overlap < 1:
            closure = closure_quality(scene, members, self.workers)
            members = members[
                select(members, graph.area, graph.boxes, closure, len(members), 0, config.cluster_overlap)[0]
            ]
        return seeds, members

    def score(self, scene: Scene, seeds: Seeds, members: Tensor) -> Pool:
        if self.config.ranker == "closure":
            quality = iou = closure_quality(scene, members, self.workers)
        elif self.vgg:
            quality = iou = self.vgg(
                scene.pixels, candidates.mask_boxes(members, scene.graph.boxes), self.config.ranker
            )
        else:
            quality, iou = self.ranker(scene.features, *describe(scene, seeds, members, self.workers)).sigmoid().T
        return Pool(scene.graph.labels, members, quality, iou)

    def pool(self, pixels: Tensor) -> Pool:
        """The scored candidates of uint8 pixels [3, H, W], and of their tiles if the model zooms."""

        def of_crop(crop: Tensor) -> Pool:
            scene = self.observe(crop)
            return self.score(scene, *self.candidates(scene))

        whole, tiles = of_crop(pixels), self.config.tiles
        if tiles == 1:
            return whole
        _, height, width = pixels.shape
        size = min((height, width), self.config.working_size(height, width, tiling.zoom(tiles)))
        pixels, windows = resize(pixels, size), tiling.windows(size, tiles)
        zoomed = [tiling.uncut(of_crop(pixels[:, rows, columns]), (rows, columns), size) for rows, columns in windows]
        pools = [self._best(pool, tiling.KEPT)[0] for pool in (whole, *zoomed)]
        return tiling.join(pools, [tiling.everything(size), *windows], size, self.workers)

    def order(self, pool: Pool, size: tuple[int, int], top_k: int) -> Proposals:
        """The best and most varied of a pool, in the pixels of an image of `size`."""
        if self.config.tiles > 1 or size[0] * size[1] < pool.labels.numel():  # shrunk masks may vanish or coincide
            pool = tiling.join([pool], [tiling.everything(size)], size, self.workers)
            pool = pool[pool.quality.argsort(descending=True, stable=True)]
            pool = pool[candidates.distinct(pool.members, pool.extents()[0])]
        best, scores = self._best(pool, top_k)
        return Proposals(resize_labels(best.labels, size, self.workers), best.members, scores, best.iou)

    def _best(self, pool: Pool, count: int) -> tuple[Pool, Tensor]:
        rows, scores = select(pool.members, *pool.extents(), pool.quality, count, self.config.diversity, 1 - 1e-9)
        return pool[rows], scores

    def export(self) -> dict[str, Any]:
        """What `model.pt` holds: plain values, and the tensors that are not a pretrained network's."""
        frozen = tuple(f"{name}." for name, module in self.named_modules() if isinstance(module, Frozen))
        state = {key: value.cpu().clone() for key, value in self.state_dict().items() if not key.startswith(frozen)}
        return {"format": "pml-torch", "version": FORMAT_VERSION, "config": asdict(self.config), "state": state}
