"""The program of an isolated model's child process, and what it tells its host."""

from __future__ import annotations

import os
import pickle
import shutil
import socket
import tempfile
import traceback
import warnings
from functools import partial
from typing import Any, NamedTuple

from tfc.errors import Error, InternalError
from tfc.formats.fingerprints import Fingerprint
from tfc.graphdef.features import Feature
from tfc.models.arguments import check_arguments
from tfc.models.base_runner import Keys, RunTraits
from tfc.models.copying import State, own_state
from tfc.models.front import runner_of
from tfc.models.model import (
    Model,
    compile_model,
    fingerprint_of,
    load_again,
    loaded_of,
    place_of_model,
)
from tfc.models.signature import TensorSpec
from tfc.models.versions import Place
from tfc.programs.verdicts import Question, Verdict
from tfc.runtime.children import end_with_parent
from tfc.runtime.switches import own_the_process
from tfc.serving.channel import Channel


class Facts(NamedTuple):
    """All that a host knows of its model."""

    label: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    required: Keys
    traits: RunTraits
    features: dict[str, tuple[Feature, ...]]
    place: Place
    files: Fingerprint
    state: State  # What the load itself made up, such as random initial values.
    signature: str | None
    tags: list[str]
    repairs: list[str]
    optimizations: list[str]
    warnings: list[tuple[str, type[Warning]]]


class _Servant:
    """Each method is a request that the host can make."""

    model: Model
    _first_writes: int | None = None

    @property
    def has_own_state(self) -> bool:
        """Whether a call has written to the state, so that a new child would not have the same."""
        return self._first_writes is not None and loaded_of(self.model).writes > self._first_writes

    def load(
        self, source: str | bytes, arguments: bytes, files: Fingerprint | None, state: State
    ) -> Facts:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            checked = check_arguments(**pickle.loads(arguments))
            model = self.model = load_again(source, checked, files, state)
        runner = runner_of(model)
        # Else a time-out shorter than the first run's set-up would end one child after another.
        compile_model(model)
        self._first_writes = loaded_of(model).writes
        return Facts(
            label=runner.label,
            inputs=dict(model.inputs),
            outputs=dict(model.outputs),
            required=runner.required,
            traits=runner.traits,
            features=dict(runner.features),
            place=place_of_model(model),
            files=fingerprint_of(model),
            state={} if state else self.state(),
            signature=model.signature,
            tags=model.tags,
            repairs=model.repairs,
            optimizations=model.optimizations,
            warnings=[(str(each.message), each.category) for each in caught],
        )

    def run(self, feeds: dict[str, Any], outputs: Keys | None) -> object:
        return self.model.run(feeds, outputs)

    def state(self) -> State:
        return own_state(loaded_of(self.model))

    def spec(self, name: str) -> TensorSpec:
        return runner_of(self.model).spec(name)

    def follow_rows(self, question: Question) -> Verdict:
        return runner_of(self.model).follow_rows(question)

    def warm_up(self, example: dict[str, Any] | None) -> None:
        self.model.warm_up(example)


def serve(parent: str, connection: str, memory: str, scratch: str) -> None:
    """Answer requests on the two inherited descriptors for as long as the host lives."""
    own_the_process()
    tempfile.tempdir = scratch or None
    clean_up = partial(shutil.rmtree, scratch, ignore_errors=True)
    end_with_parent(int(parent), clean_up)
    for descriptor in (connection, memory):
        os.set_inheritable(int(descriptor), False)
    channel, servant = Channel(socket.socket(fileno=int(connection)), int(memory)), _Servant()
    try:
        while True:
            channel.announce(_answer(channel, channel.wait(None) or b"", servant))
    except (EOFError, ConnectionError):
        clean_up()
        os._exit(0)


def _answer(channel: Channel, note: bytes, servant: _Servant) -> bytes:
    try:
        method, *arguments = channel.read(note, copy=False)
        return channel.write(getattr(servant, method)(*arguments), None, servant.has_own_state)
    except Exception as error:
        return channel.write(None, _portable(error), servant.has_own_state)


def _portable(error: Exception) -> Exception:
    """The host may be unable to build another library's exception."""
    if isinstance(error, Error) or type(error) in (TypeError, ValueError, MemoryError):
        return type(error)(str(error))
    return InternalError(
        f"the isolated model's process failed:\n{''.join(traceback.format_exception(error))}"
    )
