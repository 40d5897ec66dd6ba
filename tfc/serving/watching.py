"""`tfc.watch`: serving the newest good version in a folder of numbered versions."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tfc import workers
from tfc.errors import (
    AbortedError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    MissingFileError,
    ModelWarning,
    UnavailableError,
    from_os_error,
    warn,
)
from tfc.formats.fingerprints import Listing, listing_of
from tfc.formats.places import number_of
from tfc.formats.source import PathLike
from tfc.graphdef.structure import CompositeSpec, Structure, has_grouping
from tfc.handles.shapes import compatible
from tfc.inputs.specs import Keys, TensorSpec
from tfc.programs.front import Front, program_of
from tfc.programs.judging import ask
from tfc.programs.program import Around, Feeds, Program, Results
from tfc.runtime.options import milliseconds
from tfc.runtime.switches import renew_after_fork
from tfc.serving import trials
from tfc.serving.batching import Batchable

_T = TypeVar("_T")
_PASSING = (AbortedError, MemoryError, UnavailableError)  # The files need not be to blame.
_ATTEMPTS = 3


class Watcher(Batchable):
    """Follows a folder of versions, and is called as a `Model` is; `tfc.watch` makes one.

    `skipped` maps each version that was passed over to the reason, an exception. A pickle holds the
    model of the version that is being served.
    """

    _program: _Switch

    def __init__(
        self, folder: PathLike, interval: float, same_interface: bool, load: Callable[[str], Front]
    ) -> None:
        self._interval = min(milliseconds(interval, "interval") / 1000, threading.TIMEOUT_MAX)
        self._folder = os.path.abspath(os.path.expanduser(os.fsdecode(folder)))
        self._same_interface = same_interface
        self._load = load
        self.skipped: dict[int, Exception] = {}
        self._refused: dict[int, Listing] = {}
        self._failures: Counter[int] = Counter()
        self._seen: dict[int, Listing] = {}  # At the last look.
        self._folder_fault: str | None = None
        model, self._version, self._files = self._first_model()
        self._program = _Switch(model)
        self._start()
        renew_after_fork(self, Watcher._resume_in_child)

    @property
    def model(self) -> Front:
        """The model of the version that is being served. It is closed after the next switch."""
        return self._program.model

    @property
    def path(self) -> str | None:
        """The path of the version that is being served."""
        return self.model.path

    @property
    def version(self) -> int:
        """The number of the version that is being served."""
        return self._version

    def refresh(self) -> int:
        """Look at the folder now, switch if there is a better version, and return the version."""
        if self.closed:
            raise self._program.refusal()
        self._look(patient=False)
        return self._version

    def __reduce__(self) -> Any:
        return self.model.__reduce__()

    def _start(self) -> None:
        self._looking, self._program.stop = threading.RLock(), threading.Event()
        # The thread holds no reference, so a watcher that is dropped ends too.
        workers.start_daemon(partial(_poll, weakref.ref(self), self._program.stop, self._interval))

    def _resume_in_child(self) -> None:
        self._looking, self._program.stop = threading.RLock(), threading.Event()
        # Only a child that calls the model should follow the folder; most are there for other work.
        self._program.before_next_call = self._start

    def _versions(self) -> list[tuple[int, str]]:
        """Return the numbers and paths, highest first."""
        try:
            names = sorted(os.listdir(self._folder))
        except OSError as error:
            raise from_os_error(error, f"watch the folder {self._folder}") from None
        paths = {number_of(name): os.path.join(self._folder, name) for name in reversed(names)}
        return sorted(((n, path) for n, path in paths.items() if n is not None), reverse=True)

    def _first_model(self) -> tuple[Front, int, Listing]:
        for number, path in self._versions():
            files = listing_of(path)
            try:
                model = self._open(path, files, None)
            except Error as error:
                self.skipped[number], self._refused[number] = error, files
                continue
            for passed, error_of_passed in self.skipped.items():
                self._report(f"version {passed} is skipped: {error_of_passed}")
            return model, number, files
        if self.skipped:
            raise self.skipped[max(self.skipped)]
        raise MissingFileError(
            f"{self._folder} holds no numbered version, such as {os.path.join(self._folder, '1')}. "
            "Watch the folder around the versions, or open a single model with tfc.load."
        )

    def _look(self, *, patient: bool) -> None:
        """With `patient`, a version has to look the same twice in a row before it is tried."""
        with self._looking:
            versions = self._versions()
            seen, self._seen = self._seen, {}
            for gone in self.skipped.keys() - dict(versions):
                del self.skipped[gone]
                self._refused.pop(gone, None)
            for number, path in versions:
                files = self._seen[number] = listing_of(path)
                if number == self._version and files == self._files:
                    return
                is_settled = not patient or files == seen.get(number)
                is_new = files != self._refused.get(number)
                if is_settled and is_new and self._try_version(number, path, files):
                    return
                if number == self._version and files:  # Spoilt on disk, but whole in memory.
                    return
                if not is_settled and number < self._version:
                    return

    def _try_version(self, number: int, path: str, files: Listing) -> bool:
        # The first version may have been caught half-copied, and then it is no yardstick.
        has_grown = number == self._version and _size(files) > _size(self._files)
        try:
            model = self._open(path, files, None if has_grown else self.model)
        except Exception as error:
            self._failures[number] += 1
            if not isinstance(error, _PASSING) or self._failures[number] >= _ATTEMPTS:
                self._refused[number] = files
                del self._failures[number]
            if not self.closed:
                self.skipped[number] = error.with_traceback(None)
                self._report(f"version {number} is skipped, and {self._version} stays: {error}")
            return False
        self._program.switch(model)
        self._version, self._files = number, files
        self.skipped.pop(number, None)
        self._refused.pop(number, None)
        logging.getLogger("tfc").info("%s: serving version %d", self._folder, number)
        return True

    def _open(self, path: str, files: Listing, old: Front | None) -> Front:
        model = self._load(path)
        try:
            if old is not None and self._same_interface:
                _require_same_interface(old, model)
            example = None if old is None else self._program.example
            model.warm_up(example)
            if old is not None and example is None:
                _require_running(old, model)
            if old is not None:
                _ask_in_advance(program_of(old), program_of(model))
            if listing_of(path) != files:
                raise FailedPreconditionError(f"{path} changed while it was being loaded")
        except BaseException:
            model.close()
            raise
        return model

    def _look_in_background(self) -> None:
        try:
            self._look(patient=True)
            self._folder_fault = None
        except Exception as error:  # The folder may be back at the next look.
            if str(error) != self._folder_fault:
                self._folder_fault = str(error)
                self._report(f"version {self._version} stays: {error}")

    def _report(self, text: str) -> None:
        message = f"{self._folder}: {text}"
        try:
            warn(message, ModelWarning)
        except ModelWarning:  # The host turns warnings into errors, which nobody here could catch.
            logging.getLogger("tfc").warning("%s", message)


class _Switch(Around):
    """Sends each call to the version of the moment. `retiring` are those that calls still use."""

    noun = "Watcher"
    example: Feeds | None = None  # On which later versions are warmed up.
    before_next_call: Callable[[], None] | None = None

    def __init__(self, model: Front) -> None:
        super().__init__(program_of(model))
        self.model, self.retiring, self.stop = model, list[Front](), threading.Event()

    def switch(self, model: Front) -> None:
        old, self.model, self.inner = self.model, model, program_of(model)
        self.retiring.append(old)
        if self.calls.cancelled:  # It was closed during the load.
            self._release()
        workers.start_daemon(partial(_retire, old, self.retiring))

    def run(
        self, feeds: Feeds, outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        return self.run_inner(feeds, outputs, timeout)

    def warm_up(self, example: Feeds | None) -> None:
        super().warm_up(example)
        self.example = example or self.example

    def on_inner(self, job: Callable[[Program], _T]) -> _T:
        if self.before_next_call is not None:
            resume, self.before_next_call = self.before_next_call, None
            resume()
        return super().on_inner(job)

    def _release(self) -> None:
        self.stop.set()
        for model in (*self.retiring, self.model):
            model.close()
        super()._release()


def _poll(reference: weakref.ref[Watcher], stop: threading.Event, interval: float) -> None:
    while not stop.wait(interval) and (watcher := reference()) is not None:
        watcher._look_in_background()
        del watcher


def _size(files: Listing) -> int:
    return sum(file.size for file in files)


def _retire(model: Front, retiring: list[Front]) -> None:
    model.close(wait=True)
    retiring.remove(model)


def _require_same_interface(old: Front, new: Front) -> None:
    """A graph file that is cut between two nodes loads, and shows only here."""
    changes = [
        f"it needs the input {key!r}"
        for key in new.required_inputs
        if key not in old.required_inputs
    ]
    sides = (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs))
    for noun, before, after in sides:
        for key, spec in before.items():
            if key not in after:
                changes.append(f"it lacks the {noun} {spec}")
            elif after[key].dtype != spec.dtype or (
                noun == "input" and not _accepts_all(after[key], spec)
            ):
                changes.append(f"its {noun} {after[key]} was {spec}")
        order = [key for key in after if key in before]
        if len(order) == len(before) and order != list(before):  # Calls by position would swap.
            changes.append(f"its {noun}s are in the order {order}, and were {list(before)}")
    if not changes and (program_of(old).traits.structure or program_of(new).traits.structure):
        changes = _regrouped(_structure(old), _structure(new))
    if changes:
        raise InvalidArgumentError(
            f"calls that work now would fail: {'; '.join(changes)}. If the change is meant, watch "
            "with same_interface=False."
        )


def _structure(model: Front) -> Structure:
    plain = Structure.of({key: key for key in model.inputs}, {key: key for key in model.outputs})
    return program_of(model).traits.structure or plain


def _regrouped(old: Structure, new: Structure) -> list[str]:
    """Parts can always be fed by key, so an input that was a plain tensor may join a group."""
    changes = [
        f"its input {name!r} is put together in another way"
        for name, form in old.parameters.items()
        if not isinstance(form, str) and not has_grouping(new.parameters.get(name), form)
    ]
    wholes = {spec.name: spec for spec in new.inputs}
    changes += [
        f"its input {wholes[spec.name]} was {spec}"
        for spec in old.inputs
        if spec.name in wholes and not _accepts_all(wholes[spec.name], spec)
    ]
    if not has_grouping(new.result, old.result):
        changes.append("its results are put together in another way")
    return changes


def _ask_in_advance(old: Program, new: Program) -> None:
    """If calls are being batched, they should not have to wait while the new graph is read."""
    for question in list(old.findings.verdicts)[:2]:
        ask(new, question, new.findings)


def _accepts_all(new: TensorSpec | CompositeSpec, old: TensorSpec | CompositeSpec) -> bool:
    if new.shape is None or old.shape is None:
        return True
    sizes = zip(new.shape, old.shape, strict=False)
    return compatible(new.shape, old.shape) and all(a is None or a == b for a, b in sizes)


def _require_running(old: Front, new: Front) -> None:
    """Made-up values need not suit a model, so a failure counts only if they suit the old one."""
    feeds = trials.made_up_feeds(new, rows=1)
    if feeds is not None and isinstance(outcome := trials.try_run(new, feeds), Error):
        is_safe = trials.made_up_feeds(old, rows=1) is not None
        if is_safe and not isinstance(trials.try_run(old, feeds), Error):
            raise outcome
