"""Every layout in which NVIDIA's code has saved a WaveGlow."""

import numpy as np
import pytest
import torch

from conformance.nvidia_kit import NVIDIA
from leantts.catalog.folder import read_any
from leantts.losses.waveglow import negative_log_likelihood

SAMPLES = NVIDIA / "samples"
USUAL = ("fused", "cond_layers", "res_and_skip", "state_dict")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*USUAL, "alternating", "alternating_own_wn"])
@torch.no_grad()
def test_waveglow_sample_file_imports_and_matches(name, command, tmp_path):
    expected = {key: torch.from_numpy(a) for key, a in np.load(SAMPLES / "expected.npz").items()}

    def check(got, key):
        torch.testing.assert_close(got, expected[f"{name}_{key}"], atol=2e-5, rtol=0)

    assert command("import", SAMPLES / f"{name}.pt", "-o", tmp_path / "model")[0] == 0
    network = read_any(tmp_path / "model").network
    noise = float(expected["sigma"]) * torch.cat([expected["noise_1"], expected["noise_0"]], dim=1)
    wave = network.synthesize(expected["mel"], noise)
    check(wave, "infer")
    torch.testing.assert_close(network(expected["mel"], wave).noise, noise)
    if name in USUAL:
        latent = network(expected["mel"], expected["audio"])
        check(latent.noise, "z")
        check(negative_log_likelihood(*latent, 1.0).mean(), "loss")
