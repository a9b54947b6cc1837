"""Connect to a Dask cluster."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy import cloudpickle

from esker import InputError
from esker_cli.loading import loaded_modules
from esker_runtime.errors import import_optional_dependency


@contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[Any]:
    """Yield a client, or None if there is no `address`."""
    if not address:
        yield None
        return
    distributed = import_optional_dependency("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f'No Dask scheduler responds at "{address}" ({error}). Run `dask scheduler`, '
            "and give the address that it prints."
        ) from None
    for module in loaded_modules:  # the workers may be unable to import them
        if module.__name__ in sys.modules:
            cloudpickle.register_pickle_by_value(module)
    with client:
        if not client.nthreads():
            print("Waiting for the cluster's first worker.", file=sys.stderr)
            client.wait_for_workers(1)
        yield client
