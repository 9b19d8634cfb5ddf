"""The figures of docs/finetuning.md on how like its speaker a fine-tuned voice is.

    python benchmarks/likeness.py ws runs/a -- --minutes 20
    python benchmarks/likeness.py ws runs/b --clips 20 --condition pink:20 -- --steps 60
    python benchmarks/likeness.py ws runs/a --unfiltered
    python benchmarks/likeness.py ws

The corpus's last ten clips are the references, and are never trained on or degraded. What follows
`--` goes to `leantts finetune`. Without it, the model is only scored. Without a model, the
references are, and a stranger.
"""

import sys
from dataclasses import replace
from pathlib import Path

import soundfile
import torch
from degrade import degrade, recordings_in
from judging import SENTENCES, Judge, parser_with_shared, recording, row, run_leantts, spoken

from leantts import Speaker
from leantts.audio.io import read_audio
from leantts.catalog.resolve import open_model

REFERENCES = 10


def write_corpus(corpus: Path, lines: list[str], condition: str | None, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metadata.csv").write_text("".join(f"{line}\n" for line in lines))
    talkers = recordings_in(corpus.parent / "many")
    for path in (audio_of(corpus, line) for line in lines):
        samples, rate = read_audio(path)
        if condition:
            samples = degrade(samples, rate, condition, path.name, talkers)
        soundfile.write(folder / path.name, samples, rate)


def audio_of(corpus: Path, line: str) -> Path:
    return corpus / "wavs" / f"{line.split('|')[0]}.flac"


def main() -> None:
    parser = parser_with_shared(__doc__)
    parser.add_argument("corpus", choices=("ws", "ljspeech"))
    parser.add_argument("run", type=Path, nargs="?")
    parser.add_argument("--clips", type=int, help="train on only the first so many")
    parser.add_argument("--condition", help="as degrade.py takes it")
    parser.add_argument("--unfiltered", action="store_true", help="leave the post-filter out")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, flags = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    corpus = options.shared / "speech" / options.corpus
    lines = (corpus / "metadata.csv").read_text().splitlines()
    training, held_out = lines[:-REFERENCES][: options.clips], lines[-REFERENCES:]
    costs = {}
    if flags:
        source = options.run.with_name(f"{options.run.name}-recordings")
        write_corpus(corpus, training, options.condition, source)
        costs = run_leantts("finetune", source, "-o", options.run, *flags)
    judge, references = Judge(options.shared), [recording(audio_of(corpus, x)) for x in held_out]
    if options.run is None:
        texts = [line.split("|")[-1] for line in held_out]
        scores = judge.score(references, references, texts)
        row("recordings", scores | {"similarity": scores.pop("similarity_of_references")})
        strangers = recordings_in(corpus.parent / "many")[::25]
        row("strangers", judge.score(list(map(recording, strangers)), references))
        return
    model = open_model(options.run)
    if options.unfiltered:
        model = replace(model, post_filters={})
    waves = spoken(Speaker(model, torch.device("cpu")), SENTENCES)
    title = f"{options.run}{', unfiltered' * options.unfiltered}"
    row(title, judge.score(waves, references, () if options.unfiltered else SENTENCES) | costs)


if __name__ == "__main__":
    main()
