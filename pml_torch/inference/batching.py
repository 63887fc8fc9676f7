"""Many images through one model: those of one size share a batch, and one batch's CPU steps overlap the next's."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pml_torch.errors import InputError
from pml_torch.inference.request import Request
from pml_torch.inference.tiling import Pool
from pml_torch.runtime import host
from pml_torch.structures.proposals import Proposals

if TYPE_CHECKING:
    from pml_torch.proposer import Proposer

GPU_BATCH = 32
IN_FLIGHT = 3  # batches, each with a thread and a CUDA stream of its own

Reader = Callable[[], Request]
Ranked = tuple[Request, Pool, Tensor]


def stream(model: "Proposer", readers: Iterable[Reader], top_k: int) -> Generator[Proposals | InputError, None, None]:
    """Each image's proposals on the CPU, or the error that reading it raised, in order and in bounded memory."""
    size = (GPU_BATCH if model.device.type == "cuda" else 1) if model.batch_size is None else model.batch_size
    if not isinstance(size, int) or size < 1:
        raise InputError(f"batch_size must be a whole number of at least 1, not {size!r}")
    remaining = iter(readers)
    windows = iter(lambda: list(islice(remaining, size)), [])
    first = list(islice(windows, 2))
    windows = chain(first, windows)
    with model.evaluating():
        if size == 1 or len(first) < 2:
            done: Iterator[list[Ranked | InputError]] = (_work(model, window, size, top_k) for window in windows)
        else:
            done = _overlapped(model, windows, size, top_k)
        for outcome in chain.from_iterable(done):
            # Only now at the image's own size: a batch of large label maps would not fit in memory.
            yield outcome if isinstance(outcome, InputError) else outcome[0].answer(*outcome[1:], model.workers)


def _overlapped(
    model: "Proposer", windows: Iterator[list[Reader]], size: int, top_k: int
) -> Iterator[list[Ranked | InputError]]:
    lanes: list[Any] = [None] * IN_FLIGHT
    if model.device.type == "cuda":
        torch.cuda.synchronize(model.device)  # the weights and any input tensors were written on another stream
        lanes = [torch.cuda.Stream(model.device) for _ in lanes]

    def work(window: list[Reader], lane: Any) -> list[Ranked | InputError]:
        with torch.cuda.stream(lane):
            return _work(model, window, size, top_k)

    pending: deque[Future] = deque()
    with ThreadPoolExecutor(IN_FLIGHT, "pml-batch") as threads:
        for index, window in enumerate(windows):
            pending.append(threads.submit(work, window, lanes[index % IN_FLIGHT]))
            if len(pending) == IN_FLIGHT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _work(model: "Proposer", window: list[Reader], size: int, top_k: int) -> list[Ranked | InputError]:
    def read(reader: Reader, _: int | None) -> Request | InputError:
        try:
            return reader()
        except InputError as error:
            return error

    outcomes = host.map_images(read, window, workers=model.workers)
    requests = [outcome for outcome in outcomes if isinstance(outcome, Request)]
    crops = [(crop, request.given) for request in requests for crop in request.crops]
    groups = defaultdict(list)
    for index, (crop, given) in enumerate(crops):
        groups[crop.shape if model.batches and not given else index].append(index)
    pools: dict[int, Pool] = {}
    with model.inference():
        for batch in (group[start : start + size] for group in groups.values() for start in range(0, len(group), size)):
            given = crops[batch[0]][1]
            pixels = torch.stack([crops[index][0] for index in batch])
            pools |= dict(zip(batch, _fitting(model, pixels, given.working if given else None)))

    in_order = (pools[index] for index in range(len(crops)))
    own_pools = [list(islice(in_order, len(request.crops))) for request in requests]
    ranked = iter(host.map_images(Request.rank, requests, own_pools, [top_k] * len(requests), workers=model.workers))
    return [outcome if isinstance(outcome, InputError) else (outcome, *next(ranked)) for outcome in outcomes]


def _fitting(model: "Proposer", pixels: Tensor, labels: Tensor | None) -> list[Pool]:
    """`model.pools`, in smaller batches if the device runs out of memory."""
    try:
        return model.pools(pixels, labels)
    except torch.OutOfMemoryError:
        if len(pixels) == 1:
            raise
    # Outside the handler, whose traceback holds on to the failed batch's tensors.
    return [pool for half in pixels.chunk(2) for pool in _fitting(model, half, labels)]
