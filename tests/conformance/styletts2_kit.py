"""The reference vectors of StyleTTS 2, and how to compare with them."""

import json
import os
from fnmatch import fnmatchcase
from functools import wraps
from pathlib import Path

import numpy as np
import torch
from reference.fill import fill

REFERENCE = Path(__file__).resolve().parents[1] / "reference"


def covers(*patterns):
    """Claim the arrays that match for a test, which then fails unless it checks every one."""

    def decorate(test):
        @wraps(test)
        def checked(kit, **fixtures):
            kit.checked.clear()
            test(kit, **fixtures)
            assert not kit.matching(patterns) - kit.checked, "claimed, but not checked"

        checked.covers = patterns
        return checked

    return decorate


class Kit:
    """The vectors of one configuration: `libritts` or `ljspeech`."""

    def __init__(self, name):
        folder = Path(os.environ.get("LEANTTS_VECTORS") or REFERENCE) / "styletts2"
        self.name = name
        self.arrays = dict(np.load(folder / f"vectors-{name}.npz"))
        self.tolerances = json.loads((folder / "tolerances.json").read_text())[name]
        self.layout = REFERENCE / "styletts2" / f"layout-{name}.json"
        self.checked = set()

    def __getitem__(self, key):
        return torch.from_numpy(self.arrays[key])

    def checkpoint(self, modules=None):
        return fill(self.layout, int(self.arrays["seed"]), modules=modules)

    def matching(self, patterns):
        return {key for key in self.tolerances if any(fnmatchcase(key, p) for p in patterns)}

    def check(self, key, got):
        self.checked.add(key)
        stored = self[key].double()
        got = torch.as_tensor(got).detach().double()
        assert got.shape == stored.shape, key
        error = (got - stored).abs().max() / stored.abs().max()
        assert error <= self.tolerances[key], f"{key} is off by {error:.2e}"

    def check_gradients(self, prefix, gradients):
        """`gradients` maps the original's keys to tensors."""
        self.checked |= {f"{prefix}.keys", f"{prefix}.norms"}
        keys = self.arrays[f"{prefix}.keys"].tolist()
        assert sorted(gradients) == sorted(keys)
        stored = self.arrays[f"{prefix}.norms"]
        got = np.array([gradients[key].norm().item() for key in keys])
        errors = np.abs(got - stored) / (stored + 0.05 * np.median(stored))
        assert errors.max() <= self.tolerances[f"{prefix}.norms"], keys[errors.argmax()]
