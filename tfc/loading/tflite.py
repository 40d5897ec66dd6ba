"""The load of a TFLite file, which has no graph and never opens libtensorflow."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, NamedTuple

from tfc.errors import ClosedError, InvalidArgumentError, UnimplementedError, listing
from tfc.formats.places import ModelPlace, place_of
from tfc.formats.records import Source
from tfc.graphdef.devices import parse_device
from tfc.inputs.specs import Keys
from tfc.lite import foreign, reading
from tfc.lite.flatbuffer import Flatbuffer
from tfc.lite.reading import Spec
from tfc.lite.storage import Held
from tfc.loading.arguments import LoadArguments
from tfc.programs import engines
from tfc.programs.program import Calls
from tfc.programs.tflite import TFLiteProgram, unknown_key

if TYPE_CHECKING:
    from tfc.loading.cache import Entry

_FOR_GRAPHS = ("tags", "init_ops", "checkpoint", "op_libraries", "custom_layers")


class Tried(NamedTuple):
    """A file, of which one signature has passed its checks. A cache entry holds this."""

    source: Source
    place: ModelPlace
    ops: dict[str, int]  # How many each signature has.
    flatbuffer: Flatbuffer | Held
    whole: memoryview | None  # The file, if it has other signatures.


class TFLiteFile:
    """What the signatures of one load share. They are closed together."""

    def __init__(
        self, tried: Tried, arguments: LoadArguments, entry: Entry | None, notes: list[str]
    ) -> None:
        self.source, self.place, self.ops, held, self._whole = tried
        self.arguments, self.notes = arguments, notes
        assert isinstance(held, Held)
        self._calls, self._lock = Calls(), threading.Lock()
        self._programs: list[TFLiteSignature] = []
        self._whole_signatures: dict[str, TFLiteSignature] = {}
        packed = f"{entry.path}.0.packed" if entry else None
        self.first = self._start(held, packed, arguments.inputs, arguments.outputs)
        if entry:
            entry.make_room()

    def program(self, signature: str) -> TFLiteSignature:
        """Return the program for all of a signature, which its first use checks and starts."""
        with self._lock:
            if self._calls.refusing:
                raise ClosedError(f"the model {self.source.label} is closed")
            if signature not in self._whole_signatures:
                if self.first.traits.changes_state:
                    raise UnimplementedError(
                        f"{self.source.label} has state, which tfc cannot share between the "
                        "signatures of a TFLite model. Load it with signature=, for one of them."
                    )
                if signature == self.first.signature:
                    self._start(self.first.held, None, None, None)
                else:
                    assert self._whole is not None
                    label = self.source.label
                    flatbuffer = foreign.for_calls(self._whole, signature, label)
                    self._start(foreign.tried(flatbuffer, label), None, None, None)
            return self._whole_signatures[signature]

    def close(self) -> None:
        """Free what all the signatures hold."""
        with self._lock:
            self._calls.refusing, self._whole = True, None
            programs, self._programs = self._programs, []
        for program in programs:
            program.let_go()

    def _start(
        self, held: Held, packed: str | None, inputs: list[str] | None, outputs: list[str] | None
    ) -> TFLiteSignature:
        program = TFLiteSignature(self, held, packed, inputs, outputs, self._calls)
        self._programs.append(program)
        if inputs is outputs is None:
            self._whole_signatures[program.signature] = program
        return program


class TFLiteSignature(TFLiteProgram):
    """One signature of `file`, with the `inputs` and `outputs` that a load has named."""

    def __init__(
        self,
        file: TFLiteFile,
        held: Held,
        packed: str | None,
        inputs: list[str] | None,
        outputs: list[str] | None,
        calls: Calls,
    ) -> None:
        label, options = file.source.label, file.arguments.options
        contents = reading.contents(held.mapped(), label)
        fed = _keys("input", contents.inputs, inputs, label)
        fetched = _keys("output", contents.outputs, outputs, label)
        if lacking := [end.key for end in contents.inputs if end.key not in fed]:
            raise InvalidArgumentError(
                f"inputs= can only put the inputs of a TFLite model in another order, but it "
                f"lacks {listing(map(repr, lacking))}"
            )
        if not fetched:
            raise InvalidArgumentError("outputs= is empty; name at least one")
        engine = engines.on_litert(held, list(fed), list(fetched), label, options, packed)
        super().__init__(engine, contents, fed, fetched, calls)
        self.file, self.held, self.signature = file, held, contents.signature

    def let_go(self) -> None:
        super()._release()
        del self.held

    def _release(self) -> None:
        self.file.close()


def load(
    source: Source, given: object, arguments: LoadArguments, entry: Entry | None
) -> TFLiteFile:
    """Check the file, try it in a child process, and store it. Raises as `tfc.load` does."""
    source.close()  # What was unpacked has been read.
    refuse_arguments(source.label, arguments)
    data, source.data, label = memoryview(source.data or b""), None, source.label
    flatbuffer = foreign.for_calls(data, arguments.signature, label)
    held, ops = foreign.tried(flatbuffer, label), foreign.count_ops(data)
    place = place_of(given, source, None)
    tried = Tried(source.record(), place, ops, flatbuffer, data if len(ops) > 1 else None)
    stored = entry.write(tried) if entry and source.fingerprint.change() is None else None
    return TFLiteFile(stored or tried._replace(flatbuffer=held), arguments, stored and entry, [])


def refuse_arguments(label: str, arguments: LoadArguments) -> None:
    """Raise `InvalidArgumentError` for an argument of `load` that no TFLite model can obey."""
    device = parse_device(arguments.device or "")
    causes = {
        f"{name}=": "it has no TensorFlow graph" for name in _FOR_GRAPHS if getattr(arguments, name)
    }
    if arguments.quantize:
        causes["quantize="] = "it runs as it was converted; quantise the model that it came from"
    is_local_cpu = device.type in (None, "CPU") and not device.number
    if not is_local_cpu or "/job:" in (arguments.device or "").replace("/job:localhost", ""):
        causes[f"device={arguments.device!r}"] = "it runs on this process's CPU"
    if arguments.options.target:
        causes["target="] = "it runs on this process's CPU"
    if arguments.options.config.graph_options.optimizer_options.global_jit_level > 0:
        causes["xla=True"] = "LiteRT runs it"
    for argument, cause in causes.items():
        raise InvalidArgumentError(f"{argument} is not for the TFLite model {label}, since {cause}")


def _keys(noun: str, ends: list[Spec], names: list[str] | None, label: str) -> Keys:
    """Return the keys that `names` stand for, each of which is a key or its tensor's name."""
    keys = {end.key: end.key for end in ends}
    known = {end.name: end.key for end in ends} | keys
    for name in names or ():
        if name not in known:
            raise unknown_key(noun, name, keys, label)
    return tuple(keys if names is None else dict.fromkeys(known[name] for name in names))
