"""`leantts.export`: the choice among the export formats."""

import logging
from pathlib import Path

from leantts.errors import LeanTTSError

logger = logging.getLogger(__name__)


def export(
    model: str | Path,
    out: str | Path,
    format: str = "onnx",
    *,
    like: str | Path | None = None,
    voice: str | Path | None = None,
) -> Path:
    """Write `model` in another project's format, and return `out`.

    `format` is "onnx", "kokoro" or "styletts2". `out` is a new folder, or for "onnx" also a new
    `.onnx` file. `like` is a recording whose voice to add, with its speaker's consent, and `voice`
    a voice file or a blend to add. The format "voice" writes that voice alone, to a `.voice` file.
    """
    out = Path(out).expanduser()
    logger.info("%s", write_export(model, out, format, None if like is None else Path(like), voice))
    return out


def write_export(
    model: str | Path, out: Path, kind: str, like: Path | None, voice: str | Path | None = None
) -> str:
    """`export`, which returns a report for the user. Only the format in use is imported."""
    if kind == "onnx":
        from leantts.exporting.onnx import export_onnx

        return export_onnx(model, out, like, voice)
    if kind == "kokoro":
        from leantts.exporting.kokoro import export_kokoro

        return export_kokoro(model, out, like, voice)
    if kind == "voice":
        from leantts.exporting.voice_file import export_voice

        return export_voice(model, out, like, voice)
    if kind != "styletts2":
        raise LeanTTSError(
            f"There is no export format {kind!r}. Use --format styletts2, onnx, kokoro or voice."
        )
    if like is not None or voice is not None:
        flag = "--voice" if like is None else "--like"
        raise LeanTTSError(f"The styletts2 format stores no voices, so leave {flag} out.")
    from leantts.exporting.styletts2 import export_styletts2

    return f"Wrote {export_styletts2(model, out)} and its config.yml."
