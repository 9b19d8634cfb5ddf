"""The SLM adversarial step: speak a text from nothing but a style, and let the SLM critic judge."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from leantts.losses.adversarial import least_squares_generator_loss
from leantts.models.styletts2.upsampler import predicted_frames, soft_alignment
from leantts.recipes.crop import frames_in
from leantts.recipes.learner import Learner
from leantts.recipes.published.batches import Take, choose, draws_of, pad_to
from leantts.recipes.published.judging import slm_verdict, teach_slm_critic
from leantts.recipes.published.settings import SLMStepSettings
from leantts.recipes.published.styles import Styles
from leantts.runtime.freezing import frozen
from leantts.training.optimizer import Optimizer
from leantts.training.tally import Tally

# An untrained predictor can give a text next to no time, and the SLM needs some.
_FEWEST_FRAMES = 10


@dataclass(frozen=True)
class Reading:
    """Some rows of the batch, as far as their durations."""

    tokens: Tensor
    lengths: list[int]
    text: Tensor
    style: Tensor
    logits: Tensor


class SLMStep:
    def __init__(
        self,
        learner: Learner,
        settings: SLMStepSettings,
        styles: Styles,
        micro_batch: int,
        tally: Tally,
    ) -> None:
        self._learner, self._settings, self._styles = learner, settings, styles
        self._micro_batch, self._tally = micro_batch, tally
        self._batch = batch = styles.batch
        own_text = choose(batch, "own text", (False, True))
        self._texts = [take.features.tokens if own_text else take.foreign_tokens for take in batch]
        true_style = own_text and choose(batch, "true style", (False, True))
        self._samples_style = not (true_style or learner.learns_styles)
        self._spoken: dict[int, Tensor] = {}
        self._crop = 0

    def teach_generator(self, optimizer: Optimizer) -> list[str]:
        """Update the modules that choose the prosody. The decoder only passes the gradient on."""
        learner = self._learner
        frames = self._predicted_frames()
        self._crop, kept = self._select(frames)
        with frozen(learner.network.text_encoder, learner.network.decoder, learner.helpers.wd):
            for rows in self._chunks(kept):
                wave = self._speak(rows, [frames[row] for row in rows])
                self._spoken.update(zip(rows, wave.detach(), strict=True))
                # Cut at the waveform, so that the SLM is gone before the decoder runs backward.
                heard = wave.detach().requires_grad_()
                verdict = learner.helpers.wd(learner.listener.joined(heard)).logits
                loss = least_squares_generator_loss(verdict).sum() / len(kept)
                self._tally.add("slm_adversarial", loss).backward()
                wave.backward(heard.grad)
        self._tame_gradients()
        return optimizer.step()

    def teach_critic(
        self, optimizer: Optimizer, rebuilt: Sequence[tuple[Tensor, Tensor]]
    ) -> list[str]:
        """Update the critic against what `teach_generator` spoke.

        Its real side is the recordings, unless `rebuilt` gives pairs of a recorded crop and the
        decoder's reconstruction of it.
        """
        if rebuilt:
            self._teach_on_reconstructions(rebuilt)
            return optimizer.step()
        for rows in self._chunks(list(self._spoken)):
            takes = [self._batch[row] for row in rows]
            real = torch.stack(
                [t.recording(t.start("real", self._crop), self._crop) for t in takes]
            )
            fake = torch.stack([self._spoken[row] for row in rows])
            teach_slm_critic(self._learner, fake, real.to(fake), len(self._spoken), self._tally)
        return optimizer.step()

    def _chunks(self, rows: list[int]) -> Iterator[list[int]]:
        return (rows[i : i + self._micro_batch] for i in range(0, len(rows), self._micro_batch))

    def _takes(self, rows: list[int]) -> list[Take]:
        return [self._batch[row] for row in rows]

    def _read(self, rows: list[int]) -> Reading:
        network, longest = self._learner.network, max(map(len, self._texts))
        tokens = torch.stack([pad_to(self._texts[row], longest) for row in rows])
        tokens, lengths = tokens.to(self._learner.device), [len(self._texts[row]) for row in rows]
        states = network.bert(tokens, lengths)
        style = self._styles.true[rows]
        if self._samples_style:
            style = self._styles.sample(rows, states, "slm sampler")
        text, draws = (
            network.bert_encoder(states).mT,
            draws_of(self._takes(rows)).at("slm durations"),
        )
        encoded = network.predictor.encode(text, style.chunk(2, dim=1)[1], lengths, draws)
        logits = network.predictor.duration_logits(encoded, lengths, draws)
        return Reading(tokens, lengths, text, style, logits)

    @torch.no_grad()
    def _predicted_frames(self) -> list[int]:
        if self._batch[0].worst:
            return [2 * frames_in(self._settings.longest) + 2] * len(self._batch)
        readings = map(self._read, self._chunks(list(range(len(self._batch)))))
        frames = torch.cat([predicted_frames(each.logits, each.lengths) for each in readings])
        return frames.clamp(min=_FEWEST_FRAMES).tolist()

    def _select(self, frames: list[int]) -> tuple[int, list[int]]:
        """The crop in frames, and the rows that are long enough for it."""
        settings = self._settings
        crop = max(min(frames) // 2 - 1, frames_in(settings.shortest))
        usable = [min(n, take.features.frames) for n, take in zip(frames, self._batch, strict=True)]
        # Where the original would give the step up, the crop yields to the longest clip.
        crop = min(crop, frames_in(settings.longest), max(usable) - 1)
        # Longest recordings first, which is the order of the original's batches.
        by_length = sorted(range(len(usable)), key=lambda row: -self._batch[row].features.frames)
        wanted = math.ceil(settings.batch_share * len(usable))
        if self._batch[0].worst:
            wanted = max(wanted, self._micro_batch)
        return crop, [row for row in by_length if usable[row] > crop][:wanted]

    def _speak(self, rows: list[int], frames: list[int]) -> Tensor:
        network, reading, takes = self._learner.network, self._read(rows), self._takes(rows)
        draws = draws_of(takes).at("slm speech")
        acoustic, prosodic = reading.style.chunk(2, dim=1)
        whole = soft_alignment(reading.logits, reading.lengths, frames, self._settings.bell_width)
        starts = (t.start("spoken", self._crop, n) for t, n in zip(takes, frames, strict=True))
        crops = zip(whole, starts, strict=True)
        alignment = torch.stack([each[:, start : start + self._crop] for each, start in crops])
        encoded = network.predictor.encode(reading.text, prosodic, reading.lengths, draws)
        pitch, energy = network.predictor.curves(encoded.mT @ alignment, prosodic, draws)
        text = network.text_encoder(reading.tokens, reading.lengths, draws)
        return network.decoder(text @ alignment, pitch, energy, acoustic, draws)

    def _tame_gradients(self) -> None:
        learner, predictor = self._learner, self._learner.network.predictor

        def gradients(*modules: nn.Module) -> list[Tensor]:
            return [p.grad for module in modules for p in module.parameters() if p.grad is not None]

        norm = nn.utils.get_total_norm(gradients(predictor))
        # To a norm of 1, not of the limit: the published recipe does so.
        factor = torch.where(norm > self._settings.norm_limit, 1 / norm, 1.0)
        for gradient in gradients(learner):
            gradient.mul_(factor)
        damped: list[nn.Module] = [predictor.duration_lstm, predictor.duration_output]
        if self._samples_style:
            damped.append(learner.helpers.diffusion)
        for gradient in gradients(*damped):
            gradient.mul_(self._settings.damping)

    def _teach_on_reconstructions(self, rebuilt: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Two more terms teach the critic to mind neither length nor reconstruction artefacts."""
        learner, spoken = self._learner, list(self._spoken.values())
        common = min(len(spoken[0]), max(len(wave) for _, wave in rebuilt))
        judge_cut = choose(self._batch, "judge the cut", (True, False))
        sides = [
            *((wave, recorded, 1.0, len(rebuilt)) for recorded, wave in rebuilt),
            *((wave, None, 0.0, len(spoken)) for wave in spoken),
        ]
        for wave, recorded, label, count in sides:
            judged = whole = slm_verdict(learner, wave[None])
            terms = []
            if len(wave) > common:
                cut = slm_verdict(learner, wave[None, :common])
                terms.append((cut - whole[:, : cut.shape[1]]).abs().mean())
                judged = cut if judge_cut else whole
            if recorded is not None:
                terms.append((slm_verdict(learner, recorded[None]) - whole).abs().mean())
            terms.append((judged - label).square().mean())
            self._tally.add("slm_critic", torch.stack(terms).sum() / count).backward()
