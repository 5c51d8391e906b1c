"""Streaming chat requests on a fixed schedule, each timed as its user would feel it."""

import asyncio
import json
import random
import time
from dataclasses import dataclass

import aiohttp
import numpy as np

WORDS = "time year people way day man thing woman life child world school state family student group country".split()  # noqa: SIM905
PROMPT_WORDS = (150, 350)  # each is one token; drawn at random, so that no prefix is ever cached
OUTPUT_TOKENS = (25, 55)
REQUEST_TIMEOUT_S = 120


@dataclass(frozen=True)
class Answer:
    sent_s: float  # Unix time
    ttft_s: float | None = None
    itl_s: float | None = None  # the request's mean
    broken: str | None = None  # why the stream did not end whole

    def meets(self, ttft_s, itl_s):
        return not self.broken and self.ttft_s <= ttft_s and self.itl_s <= itl_s


def arrival_times(rate_points, rng):
    """A Poisson process whose rate follows straight lines between (seconds, requests per second) points."""
    times, rates = zip(*rate_points, strict=True)
    now = 0.0
    while (now := now + rng.expovariate(max(rates))) < times[-1]:
        if rng.random() < np.interp(now, times, rates) / max(rates):
            yield now


def send_traffic(url, model, rate_points, seed):
    """Every request's answer. Arrivals never wait for answers, so a slow fleet is not spared."""
    rng = random.Random(seed)

    async def send_all():
        timeout, connector = aiohttp.ClientTimeout(REQUEST_TIMEOUT_S), aiohttp.TCPConnector(limit=0, force_close=True)
        async with aiohttp.ClientSession(url, timeout=timeout, connector=connector) as session:
            start, tasks = time.monotonic(), []
            for at_s in arrival_times(rate_points, rng):
                await asyncio.sleep(start + at_s - time.monotonic())
                tasks.append(asyncio.create_task(_ask(session, _request(model, rng))))
            return await asyncio.gather(*tasks)

    return asyncio.run(send_all())


def _request(model, rng):
    return {
        "model": model,
        "messages": [{"role": "user", "content": " ".join(rng.choices(WORDS, k=rng.randint(*PROMPT_WORDS)))}],
        "max_tokens": rng.randint(*OUTPUT_TOKENS),
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


async def _ask(session, request):
    sent_s, start = time.time(), time.monotonic()
    chunk_times, tokens, done = [], 0, False
    try:
        async with session.post("/v1/chat/completions", json=request, raise_for_status=True) as response:
            async for line in response.content:
                if line.startswith(b"data: [DONE]"):
                    done = True
                elif line.startswith(b"data: "):
                    chunk = json.loads(line.removeprefix(b"data: "))
                    chunk_times += [time.monotonic()] if chunk.get("choices") else []
                    tokens = (chunk.get("usage") or {}).get("completion_tokens", tokens)
    except (aiohttp.ClientError, TimeoutError) as error:
        return Answer(sent_s, broken=f"{type(error).__name__}: {error}")
    if not done or tokens != request["max_tokens"]:
        return Answer(sent_s, broken=f"{tokens} of {request['max_tokens']} tokens arrived")
    return Answer(sent_s, chunk_times[0] - start, (chunk_times[-1] - chunk_times[0]) / (tokens - 1))
