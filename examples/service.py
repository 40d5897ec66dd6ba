"""A prediction service on FastAPI, bound to loopback.

    python examples/service.py [MODEL] [--port 8000] [--seconds 600] [--in-process]

POST a JSON object of inputs to /predict, and get a JSON object of outputs. GET /status for the
version. MODEL is one model, or a folder of numbered versions, which is followed as it changes.
The model runs in a child process, and concurrent requests are joined into batches.
"""

import argparse
import asyncio
import json
import math
import os
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException, Request

import tfc

MAX_BYTES = 1_000_000
MAX_SECONDS = 10
MAX_QUEUE = 256


async def read_json(request):
    """Count the bytes as they come, since a client need not send an honest Content-Length."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BYTES:
            raise HTTPException(413, f"a request has at most {MAX_BYTES} bytes")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise HTTPException(400, "the request is not JSON") from None


def as_json(value):
    """JSON has neither bytes nor NaN."""
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return None if isinstance(value, float) and not math.isfinite(value) else value


def open_model(path, isolated):
    names = os.listdir(path) if os.path.isdir(path) else []
    if any(name.split(".")[0].isdecimal() for name in names):
        return tfc.watch(path, isolated=isolated)
    model = tfc.load(path, isolated=isolated)
    model.warm_up()
    return model


def create_app(path, isolated=True):
    model = front = open_model(path, isolated)
    try:
        front = model.batched(max_queue=MAX_QUEUE)
    except tfc.InvalidArgumentError as error:
        print(f"Requests run one by one: {error}", file=sys.stderr)

    @asynccontextmanager
    async def lifespan(_app):
        yield
        front.close(wait=True)
        model.close(wait=True)

    app = FastAPI(lifespan=lifespan)

    @app.get("/status")
    async def status():
        skipped = getattr(model, "skipped", {})
        return {"version": model.version, "skipped": sorted(skipped), "inputs": list(model.inputs)}

    @app.post("/predict")
    async def predict(request: Request):
        feeds = await read_json(request)
        # A model lets its caller feed any tensor; a client should reach only the inputs.
        if not isinstance(feeds, dict) or not feeds.keys() <= model.inputs.keys():
            raise HTTPException(422, f"send an object with the keys {list(model.inputs)}")
        try:
            outputs = await front.run_async(feeds, timeout=MAX_SECONDS)
        except tfc.InvalidArgumentError as error:
            raise HTTPException(422, str(error)) from None
        except (tfc.ResourceExhaustedError, tfc.AbortedError):  # A full queue, or a crash.
            raise HTTPException(503, "try again", headers={"Retry-After": "1"}) from None
        except TimeoutError:
            raise HTTPException(504, f"no result within {MAX_SECONDS} s") from None
        return {name: as_json(array.tolist()) for name, array in outputs.items()}

    return app


async def serve(app, port, seconds):
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port))
    asyncio.get_running_loop().call_later(seconds, setattr, server, "should_exit", True)
    await server.serve()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a model on 127.0.0.1.")
    parser.add_argument("model", nargs="?", default=Path(__file__).with_name("digits.pb"))
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--seconds", type=float, default=600, help="stop after this long, or inf")
    parser.add_argument("--in-process", action="store_true", help="start no child process")
    arguments = parser.parse_args()
    app = create_app(arguments.model, isolated=not arguments.in_process)
    with suppress(KeyboardInterrupt):
        asyncio.run(serve(app, arguments.port, arguments.seconds))
