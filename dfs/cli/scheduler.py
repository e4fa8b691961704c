"""Reach a running scheduler, or say within seconds that there is none."""

import asyncio
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Client, Security, rpc

from dfs.cli.terminal import tell
from dfs.errors import InputError

PATIENCE_SECONDS = 5


def connect(address: str) -> Client:
    credentials = Security().get_connection_args("client")
    if address.startswith("tls://") and credentials["ssl_context"] is None:
        raise InputError(
            f"{address} needs a certificate. Set DASK_CONFIG to the cluster's dask.yaml, which "
            "names it under distributed.comm.tls."
        )
    try:
        identity = asyncio.run(_identify(address, credentials))
    except ValueError as error:
        raise InputError(
            f"{address!r} is not a scheduler's address, such as tcp://host:8786: {error}"
        ) from error
    except OSError as error:
        raise InputError(
            f"No Dask scheduler answered at {address} within {PATIENCE_SECONDS} seconds. "
            "Check the address, that the scheduler is running and, with TLS, the certificate."
        ) from error
    if "workers" not in identity:
        raise InputError(f"{address} is a Dask {identity['type']}. Give its scheduler's address.")
    if not identity["workers"]:
        tell(f"The scheduler at {address} has no workers yet. The work starts when one joins.")
    return Client(address)


def address_in(scheduler_file: str) -> str:
    """Dask would wait for the file for ever. A scheduler that is starting gets a few seconds."""
    file, deadline = Path(scheduler_file).expanduser(), time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            return str(json.loads(file.read_bytes())["address"])
        time.sleep(0.1)
    problem = "holds no scheduler's address" if file.exists() else "was not found"
    raise InputError(f"{file} {problem}. `dask scheduler --scheduler-file FILE` writes one.")


async def _identify(address: str, credentials: dict[str, Any]) -> dict[str, Any]:
    """A client's own timeout does not cover a port that accepts and then stays silent."""
    async with rpc(address, connection_args=credentials) as server:
        return await asyncio.wait_for(server.identity(), PATIENCE_SECONDS)
