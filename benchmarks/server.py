"""Twenty OpenAI clients at once, wave after wave, and the server's memory after each wave.

    python benchmarks/server.py [MODEL] [--waves N]

No two requests are alike, since memory that is kept for each length would not show otherwise.
"""

import argparse
import io
import random
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import soundfile

CLIENTS = 20
TEXTS = ("Good morning.", "The door is open.", "Nobody came.", "Bring a lamp, please.")


def request(client, seed):
    chance = random.Random(seed)
    try:
        answer = client.audio.speech.create(
            model="tts-1", voice="alloy", input=chance.choice(TEXTS), speed=chance.uniform(0.8, 1.5)
        )
    except openai.RateLimitError:
        return "429"
    samples, _ = soundfile.read(io.BytesIO(answer.content))
    return "audio" if samples.std() > 0.01 else "silence"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="kokoro")
    parser.add_argument("--waves", type=int, default=10)
    given = parser.parse_args()
    command = [sys.executable, "-m", "leantts", "serve", "--model", given.model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if url := re.search(r"Listening on (\S+)", line):
                    break
                print(line, end="", file=sys.stderr)
            else:
                sys.exit("The server did not start.")
            direct = openai.DefaultHttpxClient(trust_env=False)
            client = openai.OpenAI(
                base_url=f"{url[1]}/v1", api_key="unused", max_retries=0, http_client=direct
            )
            memory = psutil.Process(server.pid).memory_info
            print(f"At the start: {memory().rss / 2**20:.0f} MiB")
            for wave in range(given.waves):
                seeds = range(wave * CLIENTS, (wave + 1) * CLIENTS)
                with ThreadPoolExecutor(CLIENTS) as pool:
                    answers = Counter(pool.map(request, [client] * CLIENTS, seeds))
                print(
                    f"Wave {wave + 1}: {dict(answers)}, {memory().rss / 2**20:.0f} MiB", flush=True
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
