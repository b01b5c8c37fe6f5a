"""`litequeue dashboard`."""

import os

import click

from litequeue.cli import arguments


@click.command(
    epilog=arguments.examples("dashboard jobs.db", "dashboard jobs.db --port 9000 --read-only")
)
@arguments.database
@click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8765,
    show_default=True,
    help="0 picks a free one.",
)
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@click.option("--public", is_flag=True, help="Let in every user of this machine, without a token.")
def dashboard(db: str, host: str, port: int, read_only: bool, public: bool) -> None:
    """Serve the web dashboard, with /metrics and /healthz.

    Visitors must give the token in LITEQUEUE_TOKEN. If that is not set, the
    command makes one, and prints an address that signs in.
    """
    try:
        from litequeue.dashboard.server import serve
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from error

    def announce(url: str) -> None:
        click.echo(f"The dashboard is at {url} (Ctrl-C stops it).")

    lq, token = arguments.opened(db), os.environ.get("LITEQUEUE_TOKEN")
    serve(lq, host, port, token=token, read_only=read_only, public=public, announce=announce)
