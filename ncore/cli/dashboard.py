"""`ncore dashboard`"""

import errno
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
lazy from streamlit.web import cli

from ncore.cli.common import register_compile_notice
from ncore.core.errors import InputError
lazy from ncore.warmup import warm_up_in_background

ADDRESS = "127.0.0.1"
DEFAULT_PORTS = range(8501, 8601)
_URL_HELP = "The address at which a proxy on this machine, such as JupyterHub or Codespaces, shows the page."


def run_dashboard(
    port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65535,
            metavar="N",
            help="The port to listen on.",
            show_default="8501, or the next free",
        ),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser, where there is a screen.")] = True,
    url: Annotated[str | None, typer.Option(metavar="ADDRESS", help=_URL_HELP)] = None,
) -> None:
    """Open the dashboard. It listens on this machine only."""
    proxy_flags = _build_proxy_flags(url) if url else []
    # Flags override the user's own Streamlit configuration.
    settings = {
        "server.address": ADDRESS,
        "server.port": _find_free_port(port),
        "server.showEmailPrompt": "false",
        "browser.gatherUsageStats": "false",
        "global.developmentMode": "false",
        "logger.hideWelcomeMessage": "true",
    } | ({} if browser and not url else {"server.headless": "true"})
    local = f"http://{ADDRESS}:{settings['server.port']}"
    print(f"The dashboard is at {local}  (Ctrl+C stops it)", flush=True)
    if url:
        print(f"Anyone whom the proxy lets in can use it at {url}", flush=True)

    register_compile_notice()
    warm_up_in_background()
    flags = [f"--{name}={value}" for name, value in settings.items()] + proxy_flags
    with suppress(KeyboardInterrupt):
        cli.main.invoke(cli.main.make_context("streamlit", ["run", str(get_app_path()), *flags]))


def get_app_path() -> Path:
    """Return the path of app.py: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "_app" / "app.py"
    return installed if installed.is_file() else package.parent / "app.py"


def _build_proxy_flags(url: str) -> list[str]:
    """Return Streamlit flags that accept `url` as the origin and the host, as a proxy forwards them."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"--url {url} is not a valid URL: {error}.") from error
    if parts.scheme not in ("http", "https") or not parts.hostname or "*" in parts.hostname:
        raise InputError(f"--url must be an absolute URL, such as https://hub.example.org, got {url!r}.")
    hosts = [f"--server.allowedHosts={host}" for host in ("localhost", ADDRESS, parts.hostname)]
    return [*hosts, f"--server.corsAllowedOrigins={parts.scheme}://{parts.netloc}"]


def _find_free_port(requested_port: int | None) -> int:
    """Return `requested_port`, or else the first usable default port. Windows reserves some with EACCES."""
    ports = DEFAULT_PORTS if requested_port is None else [requested_port]
    first_problem = ""
    for port in ports:
        try:
            socket.create_server((ADDRESS, port)).close()
        except OSError as error:
            is_taken = error.errno == errno.EADDRINUSE
            problem = "is taken" if is_taken else f"cannot be used ({os.strerror(error.errno or 0)})"
            first_problem = first_problem or f"Port {port} {problem}"
            continue
        if first_problem:
            print(f"{first_problem}, so port {port} is used.", file=sys.stderr)
        return port
    raise InputError(f"{first_problem}. Free it, or choose another with --port.")
