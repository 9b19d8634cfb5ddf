"""The reference vectors of WaveGlow and Tacotron 2, and how to compare with them."""

import json
import os
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import torch
from reference.nvidia.fill import checksum, fill, load_layout, make_tensor

from conformance.styletts2_kit import REFERENCE

NVIDIA = REFERENCE / "nvidia"
_LAYOUTS = {"wg": "waveglow_256.layout.json", "t2": "tacotron2.layout.json"}


class NvidiaKit:
    def __init__(self):
        folder = Path(os.environ.get("LEANTTS_VECTORS") or REFERENCE) / "nvidia"
        self.arrays = dict(np.load(folder / "vectors.npz"))
        self.tolerances = json.loads((folder / "tolerances.json").read_text())
        self.seed = int(self.arrays["seed"])
        self.checked = set()

    def __getitem__(self, key):
        values = torch.from_numpy(self.arrays[key])
        return values / 32768 if key.endswith("_pcm") else values

    def layout(self, family):
        return load_layout(NVIDIA / _LAYOUTS[family])

    def state(self, family):
        state = fill(self.layout(family), self.seed)
        assert checksum(state) == self.arrays[f"{family}_fill_crc"], "the weights differ"
        return state

    def matching(self, patterns):
        return {key for key in self.tolerances if any(fnmatchcase(key, p) for p in patterns)}

    def check(self, key, got):
        self.checked.add(key)
        limits = {name: self.tolerances[key][name] for name in ("atol", "rtol")}
        got = torch.as_tensor(got).detach().double()
        torch.testing.assert_close(got, self[key].double(), **limits, msg=lambda m: f"{key}: {m}")

    def check_gradients(self, prefix, gradients):
        """`gradients` maps the original's keys to tensors."""
        keys, layout = self.arrays[f"{prefix}_keys"].tolist(), self.layout(prefix[:2])
        assert sorted(gradients) == sorted(keys)
        norms, probes = [], []
        for key in keys:
            shape, dtype, rule, _ = layout["tensors"][key]
            probe = make_tensor(key, shape, dtype, layout["fill_rules"][rule], self.seed + 1)
            gradient, probe = gradients[key].double(), probe.double()
            norms.append(gradient.norm())
            scale = norms[-1].clamp(min=1e-3) * probe.square().mean().sqrt()
            probes.append((gradient * probe).sum() / scale)
        self.check(f"{prefix}_norms", torch.stack(norms))
        self.check(f"{prefix}_probes", torch.stack(probes))
