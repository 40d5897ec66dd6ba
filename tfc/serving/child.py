"""The program of an isolated model's child process, and what it tells its host."""

from __future__ import annotations

import os
import pickle
import shutil
import socket
import tempfile
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tfc import serving
from tfc.errors import Error, InternalError, Said
from tfc.formats.fingerprints import Fingerprint
from tfc.formats.places import ModelPlace
from tfc.handles.convert import Array
from tfc.inputs.specs import Keys, TensorSpec, Traits
from tfc.programs.program import Feeds, Program, Results
from tfc.programs.verdicts import Question, Verdict
from tfc.runtime.children import end_with_parent
from tfc.runtime.switches import own_the_process
from tfc.serving.channel import Channel

State = dict[str, list[Array]]


class Hosted(NamedTuple):
    """What loading gives the child."""

    program: Program
    shown: dict[str, Any]  # The attributes that an `IsolatedModel` has in common with a `Model`.
    place: ModelPlace
    files: Fingerprint
    writes: Callable[[], int]  # How many runs may have written to the state.
    state: Callable[[], State]  # The variables and tables, unless the files give them.


class Facts(NamedTuple):
    """All that a host knows of its model."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    traits: Traits
    shown: dict[str, Any]
    place: ModelPlace
    files: Fingerprint
    state: State  # What the load itself made up, such as random initial values.
    warnings: list[Said]


class _Servant:
    """Each method is a request that the host can make."""

    _hosted: Hosted
    _first_writes: int | None = None

    @property
    def has_own_state(self) -> bool:
        """Whether a call has written to the state, so that a new child would not have the same."""
        return self._first_writes is not None and self._hosted.writes() > self._first_writes

    def load(
        self, source: str | bytes, arguments: bytes, files: Fingerprint | None, state: State
    ) -> Facts:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            hosted = self._hosted = serving.load(source, pickle.loads(arguments), files, state)
        program = hosted.program
        # Else a time-out shorter than the first run's set-up would end one child after another.
        program.prepare()
        self._first_writes = hosted.writes()
        return Facts(
            inputs=dict(program.inputs),
            outputs=dict(program.outputs),
            traits=program.traits,
            shown=hosted.shown,
            place=hosted.place,
            files=hosted.files,
            state={} if state else hosted.state(),
            warnings=[(str(each.message), each.category) for each in caught],
        )

    def run(self, feeds: Feeds, outputs: Keys | None) -> Results:
        return self._hosted.program.run(feeds, outputs)

    def state(self) -> State:
        return self._hosted.state()

    def reset_states(self) -> None:
        self._hosted.program.reset_states()

    def spec(self, name: str) -> TensorSpec:
        return self._hosted.program.spec(name)

    def follow_rows(self, question: Question) -> Verdict:
        return self._hosted.program.follow_rows(question)

    def warm_up(self, example: Feeds | None) -> None:
        self._hosted.program.warm_up(example)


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
