"""Server configuration: no implicit network requests or disk writes, and a cookie for each browser."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from threading import Thread
from urllib.parse import urlsplit

import streamlit as st
from starlette.datastructures import Headers, MutableHeaders
from starlette.formparsers import MultiPartParser
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose
lazy import typer

BROWSER_COOKIE = "ncore_browser"

# Uploads must never touch the disk, but Starlette moves any over 1 MB to a temporary file, and Streamlit has
# no setting for that. This class attribute is Starlette's own switch, and 0 means never.
MultiPartParser.spool_max_size = 0


def _reject_cross_origin(app: ASGIApp) -> ASGIApp:
    """Close cross-origin WebSockets before Streamlit's check, which queries an external IP service."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_rejected = scope["type"] == "websocket" and _is_cross_origin(Headers(scope=scope))
        await (WebSocketClose() if is_rejected else app)(scope, receive, send)

    return handle_request


def _is_cross_origin(headers: Headers) -> bool:
    if "origin" not in headers or not st.get_option("server.enableCORS"):
        return False
    origin = urlsplit(headers["origin"])
    allowed_hosts = [urlsplit(url).hostname for url in st.get_option("server.corsAllowedOrigins")]
    return origin.netloc != headers.get("host") and origin.hostname not in (
        "localhost",
        "127.0.0.1",
        *allowed_hosts,
    )


def _identify_browser(app: ASGIApp) -> ASGIApp:
    """Set BROWSER_COOKIE to a random value on an HTML response, if the request lacks it."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("content-type", "").startswith("text/html"):
                    cookie = f"{BROWSER_COOKIE}={secrets.token_hex(16)}; Path=/; HttpOnly; SameSite=Lax"
                    headers.append("set-cookie", cookie)
            await send(message)

        needs_cookie = scope["type"] == "http" and BROWSER_COOKIE not in HTTPConnection(scope).cookies
        await app(scope, receive, send_with_cookie if needs_cookie else send)

    return handle_request


@asynccontextmanager
async def lifespan(_: st.App) -> AsyncIterator[None]:
    """Import the pages' libraries while the browser loads Streamlit's scripts, and open that browser.

    Streamlit opens one for a script, but not for an `App`.
    """
    if not st.get_option("server.headless"):
        url = f"http://127.0.0.1:{st.get_option('server.port')}"
        Thread(target=typer.launch, args=(url,), daemon=True).start()
    Thread(target=import_module, args=("ncore.ui.shell",), daemon=True).start()
    yield


MIDDLEWARE = [Middleware(_reject_cross_origin), Middleware(_identify_browser)]
