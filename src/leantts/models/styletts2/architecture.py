"""The sizes of a StyleTTS 2 model."""

from typing import Literal

from pydantic import PositiveInt

from leantts.config import Settings


class BertSizes(Settings):
    embedding: PositiveInt = 128
    hidden: PositiveInt = 768
    heads: PositiveInt = 12
    feed_forward: PositiveInt = 2048
    layers: PositiveInt = 12
    max_tokens: PositiveInt = 512


class DecoderSizes(Settings):
    kind: Literal["istftnet", "hifigan"] = "istftnet"
    trunk: PositiveInt = 1024
    text_skip: PositiveInt = 64
    channels: PositiveInt = 512
    upsample_factors: tuple[PositiveInt, ...] = (10, 6)
    upsample_kernels: tuple[PositiveInt, ...] = (20, 12)
    kernels: tuple[PositiveInt, ...] = (3, 7, 11)
    dilations: tuple[PositiveInt, ...] = (1, 3, 5)
    # These two describe iSTFTNet's last step; HiFi-GAN has no use for them.
    fft_size: PositiveInt = 20
    fft_hop: PositiveInt = 5


class Architecture(Settings):
    family: Literal["styletts2"] = "styletts2"
    symbols: PositiveInt = 178
    hidden: PositiveInt = 512
    layers: PositiveInt = 3
    style: PositiveInt = 128
    max_duration: PositiveInt = 50
    dropout: float = 0.2
    bert: BertSizes = BertSizes()
    decoder: DecoderSizes = DecoderSizes()


ISTFTNET = Architecture()
HIFIGAN = Architecture(
    decoder=DecoderSizes(
        kind="hifigan", upsample_factors=(10, 5, 3, 2), upsample_kernels=(20, 10, 6, 4)
    )
)
