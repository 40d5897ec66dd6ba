"""Which program answers a call: an optimised one if it takes it, or else the file's own graph."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tfc.errors import listing
from tfc.graphdef.names import node_name, tensor_name
from tfc.inputs.feeding import positional_keys
from tfc.inputs.specs import Keys, TensorSpec, with_wholes
from tfc.loading.compiling import Flags, compile_part, may_be_flag
from tfc.loading.own_graph import OwnGraph
from tfc.loading.starting import Optimized, set_aside, start
from tfc.programs.program import Calls, Feeds, Program, Results, unfed_error
from tfc.programs.session import Signature
from tfc.programs.stages import Stages
from tfc.programs.verdicts import Question, Verdict
from tfc.runtime.feeds import accepted
from tfc.runtime.switches import renew_after_fork

if TYPE_CHECKING:
    from tfc.loading.inner_tensors import OwnProgram
    from tfc.programs.rows.following import Outline
    from tfc.runtime.profile import Profile

_MOST_ROUTES = 64
_MOST_PARTS = 8  # Each holds weights of its own.
_OUTDATED = "its variables or tables were written to; warm_up() optimises it again"


class _Route(NamedTuple):
    """A program for a call, and its keys for the call's names if those are others."""

    program: Program
    inputs: Keys | None = None
    outputs: Keys | None = None


class Router(Program):
    """Runs the `tensors` of `own`. `declared` is the file's signature, if one is in use."""

    def __init__(
        self,
        own: OwnGraph,
        tensors: Signature,
        declared: Signature | None,
        optimized: Optimized,
        calls: Calls | None = None,
    ) -> None:
        super().__init__(calls)
        self.own, self.tensors, self._declared = own, tensors, declared
        self._renew_lock()
        self._use(optimized, own.writes)
        if optimized.program is None or optimized.ends is None:
            program: Program = self.on_file
            self.inputs, self.outputs, traits = program.inputs, program.outputs, program.traits
        else:
            self.inputs, self.outputs, required = optimized.ends[:3]
            traits = optimized.program.traits._replace(required=required)
        parsed = own.prepared.features
        features = {key: parsed[name] for key, name in tensors.inputs.items() if name in parsed}
        by_node = own.prepared.training_flags
        flags = {
            key: by_node[n] for key, x in tensors.inputs.items() if (n := node_name(x)) in by_node
        }
        structure = tensors.structure and tensors.structure.narrowed(self.inputs, self.outputs)
        self.traits = traits._replace(features=features, training_flags=flags, structure=structure)
        if structure:
            self.inputs = with_wholes(self.inputs, structure.inputs)
            self.outputs = with_wholes(self.outputs, structure.outputs)
        own.watchers.add(self)
        renew_after_fork(self, Router._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    @cached_property
    def on_file(self) -> OwnProgram:
        """The program for the same tensors in the file's own graph, which this builds."""
        from tfc.loading.inner_tensors import OwnProgram

        return OwnProgram(self.own, self.tensors, self._declared)

    def run(
        self, feeds: Feeds, outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        way = tuple(feeds), outputs
        program, inputs, keys = self._routes.get(way) or self._route(*way, feeds)
        if inputs is None:
            return program.run(feeds, outputs, timeout)
        results = program.run(dict(zip(inputs, feeds.values(), strict=True)), keys, timeout)
        return dict(zip(outputs or self.outputs, results.values(), strict=True))

    def profile(self, feeds: Feeds) -> Profile:
        """Do `Model.profile`, on the program that such a call gets."""
        from tfc.programs import profiling
        from tfc.runtime.profile import Profile

        program, inputs, _ = self._route(tuple(feeds), None, feeds)
        if isinstance(program, Stages):
            return program.profile(dict(zip(inputs or feeds, feeds.values(), strict=True)))
        plan, is_remote = self.on_file.plan(tuple(feeds)), bool(self.own.arguments.options.target)
        results, spans = profiling.on_session(plan, self.own.session, [*feeds.values()], is_remote)
        return Profile(dict(zip(self.outputs, results, strict=True)), spans)

    def spec(self, name: str) -> TensorSpec:
        key = self._key(self.tensors.inputs, name)
        if name in self.inputs:
            return self.inputs[name]
        return self.on_file.spec(name) if key is None else self.inputs[key]._replace(name=name)

    def follow_rows(self, question: Question) -> Verdict:
        prepared = self.own.prepared
        stored = prepared.verdicts.get(question) if self.tensors == prepared.tensors else None
        return stored or self._outline.follow(question)

    @cached_property
    def _outline(self) -> Outline:
        from tfc.programs.rows.following import Outline

        own, tensors = self.own, self.tensors
        return Outline(own.graph_def(), tensors.inputs, tensors.outputs, own.shared_outputs())

    def prepare(self, inputs: Keys | None = None) -> None:
        given = self.traits.required if inputs is None else inputs
        route = self._route(given, None)
        route.program.prepare(route.inputs or given)

    def warm_up(self, example: Feeds | None) -> None:
        if self._is_outdated:
            self.optimize()
        super().warm_up(example)

    def reset_states(self) -> None:
        if names := self._recurrent_variables:
            from tfc.loading.recurrent_state import set_to_zero

            set_to_zero(self.own.session, names)

    @cached_property
    def _recurrent_variables(self) -> list[str]:
        from tfc.loading.recurrent_state import recurrent_variables

        # The signatures of one load share their state.
        outputs = [*self.tensors.fetched, *self.own.shared_outputs()]
        return recurrent_variables(self.own.graph_def(), outputs)

    def is_bounded(self, inputs: Keys, outputs: Keys | None) -> bool:
        if self._flags_among(inputs):
            return False  # Their values choose the program.
        return self._route(inputs, outputs).program.is_bounded(inputs, outputs)

    def optimize(self) -> None:
        """Optimise the graph with the values that it has now."""
        with self._lock:
            writes = self.own.writes
            self._use(self._compiled(self.tensors, None, ()), writes)

    def session_changed(self) -> None:
        """The file's session is about to write to its state, or has been closed."""
        if self.own.is_closed:
            self.calls.refusing = True
            self._let_go()
        elif any(x.holds_state for x in (self.optimized, *self._parts.values())):
            said = [
                *self.optimized.sentences,
                f"Went back to the file's own graph, since {_OUTDATED}.",
            ]
            self._is_outdated = True
            self._forget(Optimized.none(_OUTDATED)._replace(sentences=said))

    def _use(self, optimized: Optimized, writes: int) -> None:
        self._is_outdated = False
        self._forget(optimized)
        if self.own.writes != writes or self.own.is_closed:  # While it was being made.
            self.session_changed()

    def _forget(self, optimized: Optimized) -> None:
        """The routes go last, so that one that is being made from the rest goes with them."""
        self.optimized, self.unary = optimized, None
        self._parts: dict[tuple[Keys, Keys, Flags], Optimized] = {}
        self._routes: dict[tuple[Any, ...], _Route] = {}

    def _release(self) -> None:
        """The signatures of one load are closed together."""
        self.own.close()

    def _let_go(self) -> None:
        super()._release()
        programs = [x.program for x in (self.optimized, *self._parts.values())]
        self._forget(self.optimized._replace(program=None))
        vars(self).pop("_outline", None)
        for program in filter(None, (*programs, vars(self).get("on_file"))):
            program.close()

    def _compiled(self, tensors: Signature, fed: Keys | None, flags: Flags) -> Optimized:
        own = self.own
        optimized = start(own, set_aside(compile_part(own, [own.graph_def()], tensors, fed, flags)))
        own.give_memory_back()
        return optimized

    def _route(self, names: Keys, wanted: Keys | None, feeds: Feeds | None = None) -> _Route:
        """Without `feeds`, flags count as having their usual values."""
        routes, flags = self._routes, self._flags(names, feeds)
        if flags is None:
            return _Route(self.on_file)
        way = (names, wanted, flags) if flags else (names, wanted)
        if (route := routes.get(way)) is None:
            route = self._optimized_route(names, wanted, flags) or _Route(self.on_file)
            if len(routes) >= _MOST_ROUTES:
                routes.clear()
            routes[way] = route
            if (
                way == (names, None)
                and self.traits.structure is None
                and len(names) == 1 <= len(self.inputs)
                and names == positional_keys(self, 1, ())
            ):
                self.unary = route.program.unary if route.inputs is None else None
                if self._routes is not routes:
                    self.unary = None
        return route

    def _flags_among(self, names: Keys) -> dict[str, str]:
        """Return the name, by its key, of each bool that programs have as a constant."""
        if (ends := self.optimized.ends) is None:
            return {}
        keys = ((self._key(self.tensors.inputs, name), name) for name in names)
        return {
            k: name for k, name in keys if k and k not in ends.fed and may_be_flag(ends.inputs[k])
        }

    def _flags(self, names: Keys, feeds: Feeds | None) -> Flags | None:
        """Return the values of a call's flags, or None if one is fed several."""
        usual, values = dict(ends.flags if (ends := self.optimized.ends) else ()), {}
        for key, name in self._flags_among(names).items():
            value = usual.get(key, False) if feeds is None else feeds[name]
            if not isinstance(value, bool):
                value = accepted(value, *self.inputs[key][1:3], f"input {name!r}")
                if value.ndim:
                    return None
            values[key] = bool(value)
        return tuple((key, values[key]) for key in self.inputs if key in values)

    def _optimized_route(self, names: Keys, wanted: Keys | None, flags: Flags) -> _Route | None:
        program, ends = self.optimized[:2]
        if program is None or ends is None:
            return None
        inputs = self._keys(self.tensors.inputs, names)
        outputs = (
            tuple(self.outputs) if wanted is None else self._keys(self.tensors.outputs, wanted)
        )
        if (
            inputs is None
            or not outputs
            or len({self.tensors.inputs[k] for k in inputs}) < len(names)
        ):
            return None
        fed = tuple(key for key in self.inputs if key in inputs and key not in dict(flags))
        if (set(fed), set(flags)) != (set(ends.fed), set(ends.flags)):
            if wanted is None and (lacking := [key for key in ends.needs if key not in inputs]):
                told = {key: x for key, x in self.traits.training_flags.items() if key in lacking}
                raise unfed_error(listing(self.inputs[key] for key in lacking), told)
            program = self._part(fed, outputs, flags)
        if program is None:
            return None
        is_same = inputs == names and wanted in (None, outputs)
        return _Route(program) if is_same else _Route(program, inputs, outputs)

    def _part(self, inputs: Keys, outputs: Keys, flags: Flags) -> Stages | None:
        """Unusual inputs or flags get a program of their own, at their first call."""
        with self._lock:
            parts, writes, way = self._parts, self.own.writes, (inputs, outputs, flags)
            if way not in parts and len(parts) < _MOST_PARTS:
                fetched = {key: self.tensors.outputs[key] for key in outputs}
                parts[way] = self._compiled(self.tensors._replace(outputs=fetched), inputs, flags)
                if self.own.writes != writes or self.own.is_closed:
                    self.session_changed()
            found = self._parts.get(way)
        return found and found.program

    def _keys(self, tensors: Mapping[str, str], names: Keys) -> Keys | None:
        """Return the key that each name stands for, if they all do, and each for another."""
        keys = tuple(filter(None, (self._key(tensors, name) for name in names)))
        return keys if len(set(keys)) == len(names) else None

    def _key(self, tensors: Mapping[str, str], name: str) -> str | None:
        if name in tensors or not isinstance(name, str):
            return name if name in tensors else None
        signatures = self.own.prepared.signatures.values()
        if any(name in one.inputs or name in one.outputs for one in signatures):
            return None
        return next((key for key, tensor in tensors.items() if tensor == tensor_name(name)), None)
