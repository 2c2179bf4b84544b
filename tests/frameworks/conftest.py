import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from rank_host import prepare_host, run_ranks


@pytest.fixture(scope="session")
def on_ranks():
    """`on_ranks(2, "module.function", ...)` calls that function on two ranks, and gives both results."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), prepare_host) as host:
        yield lambda world_size, job, *arguments, **options: host.submit(
            run_ranks, world_size, job, arguments, options
        ).result()
