"""Speech over HTTP, as OpenAI's API gives it. It needs the `serve` extra."""
