"""The parameter names of yl4579/StyleTTS2, which Kokoro shares."""

from leantts.convert.keys import Rule
from leantts.models.styletts2.architecture import Architecture

_ALBERT_LAYER = "bert.encoder.albert_layer_groups.0.albert_layers.0"

_BERT: list[Rule] = [
    (r"^bert\.symbols", "bert.embeddings.word_embeddings"),
    (r"^bert\.positions", "bert.embeddings.position_embeddings"),
    (r"^bert\.segments", "bert.embeddings.token_type_embeddings"),
    (r"^bert\.embedding_norm", "bert.embeddings.LayerNorm"),
    (r"^bert\.widen", "bert.encoder.embedding_hidden_mapping_in"),
    (r"^bert\.layer\.(query|key|value)", rf"{_ALBERT_LAYER}.attention.\1"),
    (r"^bert\.layer\.merge", f"{_ALBERT_LAYER}.attention.dense"),
    (r"^bert\.layer\.attention_norm", f"{_ALBERT_LAYER}.attention.LayerNorm"),
    (r"^bert\.layer\.expand", f"{_ALBERT_LAYER}.ffn"),
    (r"^bert\.layer\.contract", f"{_ALBERT_LAYER}.ffn_output"),
    (r"^bert\.layer\.output_norm", f"{_ALBERT_LAYER}.full_layer_layer_norm"),
]

_TEXT_ENCODER: list[Rule] = [
    (r"^text_encoder\.symbols", "text_encoder.embedding"),
    (r"^text_encoder\.convs\.(\d+)", r"text_encoder.cnn.\1.0"),
    (r"^text_encoder\.norms\.(\d+)\.weight", r"text_encoder.cnn.\1.1.gamma"),
    (r"^text_encoder\.norms\.(\d+)\.bias", r"text_encoder.cnn.\1.1.beta"),
]

_PREDICTOR: list[Rule] = [
    (r"^predictor\.lstms\.(\d+)", lambda m: f"predictor.text_encoder.lstms.{2 * int(m[1])}"),
    (r"^predictor\.norms\.(\d+)", lambda m: f"predictor.text_encoder.lstms.{2 * int(m[1]) + 1}"),
    (r"^predictor\.duration_lstm", "predictor.lstm"),
    (r"^predictor\.duration_output", "predictor.duration_proj.linear_layer"),
    (r"^predictor\.curve_lstm", "predictor.shared"),
    (r"^predictor\.pitch\.blocks", "predictor.F0"),
    (r"^predictor\.pitch\.output", "predictor.F0_proj"),
    (r"^predictor\.energy\.blocks", "predictor.N"),
    (r"^predictor\.energy\.output", "predictor.N_proj"),
]

_LAYERS: list[Rule] = [
    (r"\.dilated\.(\d+)\.conv", r".convs1.\1"),
    (r"\.dilated\.(\d+)\.affine", r".adain1.\1.affine"),
    (r"\.dilated\.(\d+)\.alpha", r".alpha1.\1"),
    (r"\.dense\.(\d+)\.conv", r".convs2.\1"),
    (r"\.dense\.(\d+)\.affine", r".adain2.\1.affine"),
    (r"\.dense\.(\d+)\.alpha", r".alpha2.\1"),
    (r"\.first_(norm|conv)\.", r".\g<1>1."),
    (r"\.second_(norm|conv)\.", r".\g<1>2."),
    (r"\.shortcut\.", ".conv1x1."),
    (r"\.upsample\.", ".pool."),
    (r"\.affine\.", ".fc."),
    (r"\.onward\.", "."),
    (r"\.reverse\.(\w+)$", r".\1_reverse"),
    (r"\.gain$", ".weight_g"),
    (r"\.direction$", ".weight_v"),
]


def _decoder(blocks_per_stage: int) -> list[Rule]:
    stage = r"^decoder\.vocoder\.stages\.(\d+)"
    return [
        (r"^decoder\.trunk\.pitch_conv", "decoder.F0_conv"),
        (r"^decoder\.trunk\.energy_conv", "decoder.N_conv"),
        (r"^decoder\.trunk\.text_skip", "decoder.asr_res.0"),
        (r"^decoder\.trunk\.entry", "decoder.encode"),
        (r"^decoder\.trunk\.blocks", "decoder.decode"),
        (r"^decoder\.source\.mix", "decoder.generator.m_source.l_linear"),
        (rf"{stage}\.upsample", r"decoder.generator.ups.\1"),
        (rf"{stage}\.source_conv", r"decoder.generator.noise_convs.\1"),
        (rf"{stage}\.source_block", r"decoder.generator.noise_res.\1"),
        (
            rf"{stage}\.blocks\.(\d+)",
            lambda m: f"decoder.generator.resblocks.{int(m[1]) * blocks_per_stage + int(m[2])}",
        ),
        (r"^decoder\.vocoder\.alphas", "decoder.generator.alphas"),
        (r"^decoder\.vocoder\.output", "decoder.generator.conv_post"),
    ]


def speaking_rules(architecture: Architecture) -> list[Rule]:
    """From the keys of `StyleTTS2` to `<module>.<key>` in the original's checkpoints."""
    decoder = _decoder(len(architecture.decoder.kernels))
    return [*_BERT, *_TEXT_ENCODER, *_PREDICTOR, *decoder, *_LAYERS]
