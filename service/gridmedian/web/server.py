"""The web application, and running it on a thread."""

import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.resources import files
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gridmedian.errors import InputError, SettingsError, UnavailableError
from gridmedian.web.api import routes
from gridmedian.web.view import View

_STOP_SECONDS = 2


def application(view: View) -> ASGIApp:
    description = "The committed results of a gridmedian service."
    app: FastAPI = FastAPIOffline(
        title="gridmedian", version=version("gridmedian"), description=description, redoc_url=None
    )
    app.include_router(routes(view))

    @app.get("/readyz", include_in_schema=False)
    async def readiness() -> PlainTextResponse:
        return PlainTextResponse("OK\n") if view.results.is_whole else PlainTextResponse("Reading\n", 503)

    @app.exception_handler(RequestValidationError)
    async def wrong_parameter(_: Request, error: RequestValidationError) -> JSONResponse:
        fault = error.errors()[0]
        return JSONResponse({"detail": f"{fault['loc'][-1]}: {fault['msg']}"}, 400)

    @app.exception_handler(InputError)
    @app.exception_handler(UnavailableError)
    async def refusal(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 503)

    app.mount("/", StaticFiles(directory=str(files("gridmedian.web") / "static"), html=True))
    return _Guard(app, _is_loopback(view.settings.host), view.settings.tile_url)


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class _Guard:
    """Tells browsers to load nothing from elsewhere, and keeps other sites' pages from reading a private server."""

    def __init__(self, app: ASGIApp, is_private: bool, tile_url: str | None) -> None:
        tiles = "{0.scheme}://{0.netloc}".format(urlsplit(tile_url)) if tile_url else ""
        self._app, self._is_private = app, is_private
        self._policy = f"frame-ancestors 'self'; img-src 'self' data: {tiles}; default-src 'self'"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # The docs' page starts with a script of its own.
                headers["Content-Security-Policy"] = self._policy + (
                    " 'unsafe-inline'" if scope["path"] == "/docs" else ""
                )
                headers["X-Content-Type-Options"], headers["Cache-Control"] = "nosniff", "no-cache"
            await send(message)

        # A name that a stranger has pointed at 127.0.0.1 would make their page this server's own.
        host = Headers(scope=scope).get("host", "").lower()
        name = host.partition("]")[0].removeprefix("[") if host.startswith("[") else host.partition(":")[0]
        app = self._app
        if self._is_private and not _is_loopback(name):
            app = JSONResponse({"detail": "a server on loopback answers only to localhost or its address"}, 400)
        await app(scope, receive, send_with_headers)


@contextmanager
def serving(view: View) -> Iterator[str]:
    """Yields the address."""
    host, port = view.settings.host, view.settings.port
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SettingsError(f"cannot listen on {host}:{port}: {error.strerror}. Choose another --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    options = {"log_config": None, "log_level": "error", "access_log": False, "lifespan": "off", "ws": "none"}
    config = uvicorn.Config(application(view), timeout_graceful_shutdown=_STOP_SECONDS, **options)  # type: ignore[arg-type]
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    with listener, view:
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join(2 * _STOP_SECONDS)
