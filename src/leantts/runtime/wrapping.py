"""Changing how modules run, from outside and without changing their state-dict keys."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

Forward = Callable[..., Any]


@contextmanager
def wrapped(modules: Iterable[nn.Module], wrap: Callable[[Forward], Forward]) -> Iterator[None]:
    """Within this context each module's `forward` is `wrap` of what it was. Contexts nest."""
    outer = {module: vars(module).get("forward") for module in modules}
    for module in outer:
        module.forward = wrap(module.forward)
    try:
        yield
    finally:
        for module, forward in outer.items():
            if forward is None:
                del module.forward
            else:
                module.forward = forward
