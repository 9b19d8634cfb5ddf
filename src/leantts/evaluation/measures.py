"""The three measures of speech: intelligibility, likeness to a speaker, and quality."""

from leantts.evaluation.dnsmos import quality
from leantts.evaluation.intelligibility import Transcriber, word_error_rate
from leantts.evaluation.likeness import Likeness

__all__ = ["Likeness", "Transcriber", "quality", "word_error_rate"]
