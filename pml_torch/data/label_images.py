"""What the numbers of a user's label images mean: which is the background, and what is one object."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
from scipy import ndimage

from pml_torch.data.sample import Truth, encode
from pml_torch.errors import InputError
from pml_torch.io.image_files import open_stack
from pml_torch.io.labels import BLACK, CLEAR, WHITE, LabelPage, label_pages

PALETTE_VOID = 255
VOTERS = 16  # labels whose borders decide a set's background
BORDER_MAJORITY = 2 / 3
SOFT_EDGES, FEWEST_SOFT_PIXELS = 0.15, 16  # of a label's steps in value: the share that pass through a third value
FLAT_MARGIN = 0.15  # of a soft mask's range: how far its flat areas may be from background or foreground
LEAST_MASK_LEVEL, NOISE_LEVELS = 128, 4  # of a mask that was saved as a picture, and of the best JPEG's errors
NEIGHBOURS = np.ones((3, 3), bool)


@dataclass
class _Instances:
    labels: np.ndarray  # int64 [H, W]: 0 for background and void
    void: np.ndarray | None = None  # bool [H, W]
    notes: set[str] = field(default_factory=set)

    @property
    def has_one_value(self) -> bool:
        """Or none."""
        values = self.labels[self.labels != 0]
        return bool((values == values[:1]).all())


@dataclass
class LabelSet:
    """One label cannot tell a binary mask from a lone object, or a white background from a close-up. Its set can."""

    files: Callable[[], list[Path]]

    def truth(self, label: Path, image: Path) -> Truth:
        pages = label_pages(label)
        first, second = next(pages), next(pages, None)
        if second is None:
            truth = self._from_map(self._instances(first, label))
        else:
            truth = self._from_pages(chain([first, second], pages), label)
        check_fit(label, truth.size, image)
        return truth

    def _from_map(self, found: _Instances) -> Truth:
        if found.has_one_value and self._is_binary:
            found.labels = ndimage.label(found.labels != 0, NEIGHBOURS)[0]
            found.notes.add("the labels are binary, so each of their connected components is an object")
        truth = Truth.from_labels(found.labels)
        truth.void, truth.notes = None if found.void is None else encode(found.void), found.notes
        return truth

    def _from_pages(self, pages: Iterator[LabelPage], label: Path) -> Truth:
        objects, sizes = [], set()
        for page in pages:
            found = self._instances(page, label)
            sizes.add(found.labels.shape)
            if not found.has_one_value or len(sizes) > 1:
                raise InputError(
                    f"{label}: a label with several pages or channels must have one object on each, and one size. "
                    "For a volume, save the labels of one plane"
                )
            objects += [encode(found.labels != 0)] if found.labels.any() else []
        return Truth(sizes.pop(), objects, notes={"each page or channel of a label is an object"})

    def _instances(self, page: LabelPage, label: Path) -> _Instances:
        numbers, present = page.numbers, np.unique(page.numbers).tolist()
        background = _background(page, present, self._background)
        found = _Instances(np.where(numbers == CLEAR, 0, numbers + (numbers >= 0)))  # frees 0 for the background
        if background is not None:
            found.labels[numbers == background] = 0
            if page.shade(background) not in (BLACK, CLEAR) and (page.palette is None or background):
                name = "white" if page.shade(background) == WHITE else "the value along their borders"
                found.notes.add(f"the labels' background is {name}")
        objects = set(present) - {background, CLEAR}
        # In a palette, as in VOC, 255 is void. In plain grey it is the usual value of a lone object.
        if page.palette is not None and PALETTE_VOID in objects and len(objects) > 1 and 254 not in objects:
            found.void = numbers == PALETTE_VOID
        elif -1 in objects and min(objects) == -1:  # the usual mark for "ignore"
            found.void = numbers == -1
        if found.void is not None:
            found.labels[found.void] = 0
        if len(objects) > 1 and (_has_soft_edges(found.labels) or _is_frayed_mask(page, background)):
            found = _Instances(_hardened(page, background, label).astype(np.int64), notes=found.notes)
            found.notes.add("the labels have soft edges, which are cut at half height")
        return found

    def _first_pages(self, files: list[Path]) -> Iterator[tuple[Path, LabelPage]]:
        for path in files:
            with suppress(InputError):  # a bad label is named when its own truth is read
                yield path, next(label_pages(path))

    @cached_property
    def _background(self) -> int:
        """The shade that holds most of the labels' borders, if it can be a background. Else black."""
        files = self.files()
        votes: Counter[int] = Counter()
        has_zero = False
        for _, page in islice(self._first_pages(files[:: max(1, len(files) // VOTERS)]), VOTERS):
            border = _border(page)
            for number, count in border.items():
                votes[page.shade(number)] += count / border.total()  # type: ignore[assignment]
            has_zero |= any(0 in (number, page.shade(number)) for number in np.unique(page.numbers).tolist())
        for shade, share in votes.most_common(1):
            if share > BORDER_MAJORITY * votes.total() and (shade == WHITE or shade < 0 or not has_zero):
                return shade
        return BLACK

    @cached_property
    def _is_binary(self) -> bool:
        for path, page in self._first_pages(self.files()):
            with suppress(InputError):
                if not self._instances(page, path).has_one_value:
                    return False
        return True


def check_fit(label: Path, size: tuple[int, int], image: Path) -> None:
    try:
        with open_stack(image) as stack, open_stack(label) as pages:
            sizes, is_volume = (stack.size, stack.upright_size()), stack.count == pages.count > 1
    except InputError:
        return  # scoring needs no image, and whatever does need it names the fault
    if size not in sizes:
        raise InputError(f"{image}: it is {sizes[1][1]}×{sizes[1][0]}, but its label {label} is {size[1]}×{size[0]}")
    if is_volume:
        raise InputError(f"{label} has a page for each plane of {image}: save the labels of one plane")


def _border(page: LabelPage) -> Counter[int]:
    numbers = page.numbers
    return Counter(np.concatenate([numbers[0], numbers[-1], numbers[:, 0], numbers[:, -1]]).tolist())


def _background(page: LabelPage, present: list[int], usual: int) -> int | None:
    """The background's number in one label, given its set's `usual` shade. None where objects cover it all."""
    border = _border(page)
    if usual not in (BLACK, CLEAR):
        choices = [number for number in present if page.shade(number) == usual]
        if choices:
            return max(choices, key=border.__getitem__)
    if 0 in present and page.shade(0) == BLACK:  # a short palette is padded with black, so no other index counts
        choices = [0]
    else:
        choices = [number for number in present if page.shade(number) == BLACK] + [0] * (0 in present)
    choices += [CLEAR] * (CLEAR in present)
    if not choices and len(present) > 1:
        choices = [number for number in border if page.shade(number) == WHITE and border[number] > border.total() / 2]
    return max(choices, key=border.__getitem__, default=None)


def _has_soft_edges(labels: np.ndarray) -> bool:
    """Between hard-edged objects, a pixel that differs from both of two different neighbours is rare."""
    steps = between = 0
    for rows in (labels, labels.T):
        changes, middle = rows[:, 1:] != rows[:, :-1], rows[:, 1:-1]
        steps += int(changes.sum())
        between += int((changes[:, 1:] & changes[:, :-1] & (rows[:, 2:] != rows[:, :-2]) & (middle != 0)).sum())
    return between >= max(FEWEST_SOFT_PIXELS, SOFT_EDGES * steps)


def _is_frayed_mask(page: LabelPage, background: int | None) -> bool:
    """One bright level, beside which there is only faint noise or a rim: too little for `_has_soft_edges` to notice."""
    if not page.is_grey or background is None or background == CLEAR:
        return False
    height = _height(page, background)
    top = height.max()
    # A cheap test first, which an instance map fails: its many numbers each cover a little.
    if top < LEAST_MASK_LEVEL or 2 * np.count_nonzero(height == top) < np.count_nonzero(height > NOISE_LEVELS):
        return False
    solid = ndimage.binary_erosion(height >= top - NOISE_LEVELS, NEIGHBOURS)
    near_solid = ndimage.binary_dilation(solid, NEIGHBOURS, iterations=2)
    rest = np.where(near_solid, 0, height)
    has_rim = ((height > 0) & (height < top) & near_solid).any()
    return bool(has_rim and rest.max() <= NOISE_LEVELS and len(np.unique(height[_is_flat(height)])) <= 2)


def _height(page: LabelPage, background: int) -> np.ndarray:
    return np.abs(np.where(page.numbers == CLEAR, background, page.numbers) - background)


def _is_flat(height: np.ndarray) -> np.ndarray:
    return ndimage.morphological_gradient(height, size=3) == 0


def _hardened(page: LabelPage, background: int | None, label: Path) -> np.ndarray:
    """bool [H, W]: a grey mask of one foreground level, cut halfway."""
    if page.is_grey and background is not None and background != CLEAR:
        height = _height(page, background)
        flat = height[_is_flat(height)] / height.max()
        if flat.max(initial=0) > FLAT_MARGIN and (np.minimum(flat, 1 - flat) <= FLAT_MARGIN).all():
            return height > height.max() / 2
    raise InputError(
        f"{label}: its objects have soft edges, so their values cannot be told apart. Save labels with no "
        "anti-aliasing or JPEG compression, and resize them only by nearest neighbour"
    )
