"""The routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from urllib.parse import quote

from fastapi import Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from leantts.errors import LeanTTSError
from leantts.server.access import Access
from leantts.server.encoding import MEDIA_TYPES, encode
from leantts.server.protocol import Refusal, as_events, read_request
from leantts.server.queueing import Queue, QueuedResponse
from leantts.server.voices import Voices

_PAGE_POLICY = (
    "default-src 'self'; style-src 'unsafe-inline'; media-src blob:; img-src data:; "
    "frame-ancestors 'none'"
)


def _page_file(name: str, media_type: str) -> Response:
    content = files(__package__).joinpath(name).read_bytes()
    headers = {"Content-Security-Policy": _PAGE_POLICY}
    return Response(content, headers=headers, media_type=media_type)


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return error.response
    if isinstance(error, HTTPException):
        advice = f"{error.detail}. Speech is at POST /v1/audio/speech."
        return Refusal(error.status_code, advice, headers=error.headers).response
    if isinstance(error, ClientDisconnect):
        return Refusal(400, "The request broke off.").response
    cause = str(error) if isinstance(error, LeanTTSError) else "The server's log has the cause."
    return Refusal(500, f"Speaking failed. {cause}").response


def create_app(voices: Voices, access: Access, places: int) -> FastAPI:
    queue = Queue(places)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        queue.close()

    # Without the generated documentation, whose pages load scripts from elsewhere.
    app = FastAPI(openapi_url=None, lifespan=lifespan)
    # Starlette raises what the last of these has answered again, which puts it in the log.
    for kind in (Refusal, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _explain)
    guarded = [Depends(access.check)]

    @app.post("/v1/audio/speech", dependencies=guarded)
    async def speech(request: Request) -> Response:
        wanted = await read_request(request)
        name, kind = voices.choose(wanted.voice), wanted.response_format
        pieces = encode(voices.speak(wanted.input, name, wanted.speed), kind)
        headers = {
            "Content-Type": MEDIA_TYPES[kind],
            "X-Voice": quote(name),
            # Or nginx holds the first chunk back.
            "X-Accel-Buffering": "no",
        }
        if wanted.stream_format == "sse":
            pieces, headers["Content-Type"] = as_events(pieces), "text/event-stream"
        return QueuedResponse(queue, pieces, headers)

    @app.get("/v1/audio/voices", dependencies=guarded)
    async def voice_names() -> dict[str, tuple[str, ...]]:
        return {"voices": voices.names}

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        return {"status": "ok", "requests": queue.taken}

    @app.get("/")
    async def page() -> Response:
        return _page_file("page.html", "text/html")

    @app.get("/page.js")
    async def script() -> Response:
        return _page_file("page.js", "text/javascript")

    return app
