"""`tracker serve`: run the web server of the review page."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Context, Option

from tracker.cli.options import Db, Weights, open_store
from tracker.errors import InputError

app = typer.Typer()


@app.command("serve")
def serve_review_page(
    context: Context,
    port: Annotated[int, Option(min=0, max=65535, help="TCP port. 0 selects a free port.")] = 8765,
    host: Annotated[
        str, Option(help="IP address to bind. A non-default address requires accounts and TLS.")
    ] = "127.0.0.1",
    cert: Annotated[Path | None, Option(exists=True, help="TLS certificate in PEM format.")] = None,
    key: Annotated[Path | None, Option(exists=True, help="Private key of the certificate.")] = None,
    proxy: Annotated[str | None, Option(help="IP address of a TLS-terminating proxy.")] = None,
    weights: Weights = None,
    db: Db = None,
) -> None:
    """Serve the review page."""
    try:
        from tracker.web.app import ServerConfig, run_server
    except ImportError as error:
        raise InputError(
            f'The review page needs {error.name}. Install the extra: pip install ".[web]".'
        ) from error
    store = open_store(context, db, weights, create=True)
    config = ServerConfig(host, port, cert, key, proxy)
    run_server(store, config, on_listening=lambda url: print(f"Open {url}", flush=True))
