"""Runs a function on several real ranks. They fork from one host, which imports each framework only once."""

import multiprocessing
import os
import pkgutil
import socket
import time
import traceback
from multiprocessing.connection import wait

PATIENCE = 120
LOOPBACK = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def prepare_host():
    os.environ.update(LOOPBACK)
    # Python 3.11 deadlocks a child that is forked while a thread of gloo attaches to the interpreter,
    # as they do just after a collective. The pause lets them finish.
    os.register_at_fork(before=lambda: time.sleep(0.05))


def run_ranks(world_size, job, arguments, options):
    """Each rank's result of the function that `job` names. A rank's exception is raised again."""
    function, context = pkgutil.resolve_name(job), multiprocessing.get_context("fork")
    pipes = [context.Pipe(duplex=False) for _ in range(world_size)]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        processes = [
            context.Process(
                target=_rank, args=(rank, world_size, listener, pipe, function, arguments, options)
            )
            for rank, (_, pipe) in enumerate(pipes)
        ]
        for process in processes:
            process.start()
    try:
        return _collect([pipe for pipe, _ in pipes])
    except BaseException:
        for process in processes:
            process.kill()
        raise
    finally:
        for process in processes:
            process.join()


def _collect(pipes):
    results = {}
    while waiting := [pipe for pipe in pipes if pipe not in results]:
        ready = wait(waiting, PATIENCE)
        if not ready:
            raise TimeoutError("The ranks hang.")
        results[ready[0]] = ready[0].recv()
        if isinstance(results[ready[0]], Exception):
            raise results[ready[0]]
    return [results[pipe] for pipe in pipes]


def _rank(rank, world_size, listener, pipe, function, arguments, options):
    import torch.distributed as dist

    try:
        if world_size > 1:
            port = listener.getsockname()[1]
            numbers = {"RANK": rank, "LOCAL_RANK": rank, "MASTER_PORT": port}
            numbers |= {"WORLD_SIZE": world_size, "LOCAL_WORLD_SIZE": world_size}
            os.environ.update({name: str(number) for name, number in numbers.items()})
            listening = {"master_listen_fd": listener.detach()} if rank == 0 else {}
            store = dist.TCPStore("127.0.0.1", port, world_size, rank == 0, **listening)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size)
        result = function(*arguments, **options)
        if world_size > 1:
            dist.barrier()
        pipe.send(result)
    except Exception as error:
        traceback.print_exc()
        pipe.send(error)
