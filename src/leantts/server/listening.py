"""Opening the port, and running until stopped."""

import logging
import socket
from collections.abc import Callable

import uvicorn

from leantts.errors import LeanTTSError
from leantts.server.access import Access, is_local
from leantts.server.app import create_app
from leantts.server.voices import Voices

logger = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 10


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise LeanTTSError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another --port or --host."
        ) from error


def serve(load: Callable[[], Voices], host: str, port: int, key: str | None, places: int) -> None:
    """The port opens first, so that one in use is reported before a model is downloaded."""
    if key is not None and not (key and all("!" <= character <= "~" for character in key)):
        raise LeanTTSError("The API key must be printable ASCII without spaces, and not empty.")
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if key is None and not is_local(address):
            logger.warning("Whoever can reach this port can use the voice. Set LEANTTS_API_KEY.")
        app = create_app(load(), Access(key, is_local(address)), places)
        config = uvicorn.Config(
            app, log_level="warning", ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        shown = f"[{address}]" if ":" in address else address
        logger.info("Listening on http://%s:%d (Ctrl+C stops it).", shown, port)
        uvicorn.Server(config).run([listener])
