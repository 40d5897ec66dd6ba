"""A prediction service on FastAPI, bound to loopback.

    python examples/service.py [MODEL] [--port 8000]

POST a JSON object of inputs to /predict, and get a JSON object of outputs.
"""

import argparse
import json
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException, Request

import tfc

MAX_BYTES = 1_000_000
MAX_SECONDS = 10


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


def create_app(path):
    model = tfc.load(path)

    @asynccontextmanager
    async def lifespan(_app):
        with model:
            model.warm_up()
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/predict")
    async def predict(request: Request):
        feeds = await read_json(request)
        # A model lets its caller feed any tensor; a client should reach only the inputs.
        if not isinstance(feeds, dict) or not feeds.keys() <= model.inputs.keys():
            raise HTTPException(422, f"send an object with the keys {list(model.inputs)}")
        try:
            outputs = await model.run_async(feeds, timeout=MAX_SECONDS)
        except tfc.InvalidArgumentError as error:
            raise HTTPException(422, str(error)) from None
        except TimeoutError:
            raise HTTPException(504, f"no result within {MAX_SECONDS} s") from None
        return {name: array.tolist() for name, array in outputs.items()}

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a model on 127.0.0.1.")
    parser.add_argument("model", nargs="?", default=Path(__file__).with_name("digits.pb"))
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    uvicorn.run(create_app(arguments.model), host="127.0.0.1", port=arguments.port)
