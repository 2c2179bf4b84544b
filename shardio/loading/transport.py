"""Sending batches and cuts from a worker: large arrays travel in slabs, and all else through the queue."""

from __future__ import annotations

import copyreg
import io
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import numpy as np
import torch

from shardio.errors import UsageError
from shardio.loading.buffers import SMALL, Slab, Ticket, address_of, holds_too_many, process_pool

ALIGNMENT = 64


def send_in_slabs(kind: type) -> None:
    """Make multiprocessing's queues send objects of this class our way."""
    ForkingPickler.register(kind, _pack)


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    try:
        return torch.from_numpy, (tensor.contiguous().numpy(),)
    except (TypeError, RuntimeError):  # on a GPU, with a gradient, or of a dtype that numpy lacks
        return tensor.__reduce_ex__(5)


def _pack(item: Any) -> tuple[Any, ...]:
    """This runs in the queue's own thread, where an error would only be printed, and the item lost."""
    try:
        return _packed(item)
    except OSError as error:
        return _fail, (f"A worker cannot share memory, which takes descriptors and a short TMPDIR: {error}",)
    except Exception as error:
        return _fail, (f"A worker cannot send what it made, which must be picklable: {error!r}",)


def _fail(message: str) -> NoReturn:
    raise UsageError(message)


def _packed(item: Any) -> tuple[Any, ...]:
    large: list[memoryview] = []

    def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < SMALL:
            return True
        large.append(buffer.raw())
        return False

    data = io.BytesIO()
    pickler = pickle.Pickler(data, 5, buffer_callback=keep_in_pickle)
    pickler.dispatch_table = {**copyreg.dispatch_table, torch.Tensor: _reduce_tensor}
    pickler.dump(item)

    places, lease = _place(large)
    sizes: dict[Slab, int] = {}
    for slab, offset, size in places:
        sizes[slab] = max(sizes.get(slab, 0), offset + size)
    tickets = [slab.send(size) for slab, size in sizes.items()]
    del lease  # it kept the copies' slab from being lent again until it was sent
    return _unpack, (data.getvalue(), tickets, [(list(sizes).index(slab), *rest) for slab, *rest in places])


def _place(buffers: list[memoryview]) -> tuple[list[tuple[Slab, int, int]], np.ndarray | None]:
    """Each buffer's slab, offset and size. Those that were not decoded into a slab are copied into one."""
    pool = process_pool()
    places, loose = {}, {}
    end = 0
    for index, buffer in enumerate(buffers):
        address = address_of(buffer)
        slab = pool.owner(address)
        if slab and not slab.is_sent:
            places[index] = slab, address - slab.address, len(buffer)
        else:
            loose[index] = end
            end += len(buffer) + -len(buffer) % ALIGNMENT
    lease = None
    if loose:
        slab, lease = pool.take(end)
        for index, offset in loose.items():
            lease.data[offset : offset + len(buffers[index])] = buffers[index]
            places[index] = slab, offset, len(buffers[index])
    return [places[index] for index in range(len(buffers))], lease


def _unpack(data: bytes, tickets: list[Ticket], places: list[tuple[int, int, int]]) -> Any:
    leases = [ticket.redeem() for ticket in tickets]
    buffers = [leases[slab][offset : offset + size] for slab, offset, size in places]
    return pickle.loads(data, buffers=map(np.copy, buffers) if holds_too_many() else buffers)
