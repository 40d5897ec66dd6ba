"""A function as each Keras stores it in a config: as code, or by its name."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any

from tfc.errors import listing
from tfc.formats.keras import configs
from tfc.formats.keras.lambdas import backslashes, calls, following, names, unmarshal
from tfc.formats.keras.lambdas.errors import Unreadable
from tfc.formats.keras.lambdas.evaluating import Evaluator
from tfc.formats.keras.lambdas.unmarshal import Code
from tfc.formats.keras.lambdas.values import Named, Saved
from tfc.formats.keras.layer import Layer

_INSTALLED = re.compile(r".*-packages/(.*)\.py")
# TensorFlow's decorators. Keras saves their code, and what they wrap only by its name.
_WRAPPERS = ("wrapper", "error_handler", "op_dispatch_handler")
_WRAPPED = ("target", "dispatch_target", "fn")
_MAX_TEXT = 4000


class ByName:
    """A library's function."""

    parameters: tuple[str, ...] = ()
    closure: Mapping[str, Any] = {}

    def __init__(self, named: Named) -> None:
        self.named = named
        self.text = re.sub(r"compat\.v2\.", "", named.paths[0])

    def __call__(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Add the function's ops, and return its result."""
        return calls.call(layer, self.named, args, kwargs)


class ByCode:
    """A function whose code was followed."""

    def __init__(self, function: following.Function, defaults: Any, closure: Any) -> None:
        self.function, code = function, function.code
        self.parameters = code.locals[: code.arguments]
        self.defaults = dict(zip(self.parameters[::-1], (defaults or ())[::-1], strict=False))
        if len(closure or ()) != len(code.free):
            raise Unreadable(f"uses {listing(code.free)} of the code around it, which is not saved")
        self.closure = dict(zip(code.free, closure or (), strict=True))
        text = following.text_of(function)
        self.text = text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}..."

    def __call__(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Add the function's ops, and return its result."""
        usual, named, star, stars = following.parameters_of(self.function.code)
        others = {key: value for key, value in kwargs.items() if key not in (*usual, *named)}
        if (others and not stars) or (len(args) > len(usual) and not star):
            raise Unreadable("is given arguments that its function does not take")
        scope = {**self.closure, **self.defaults, **dict(zip(usual, args, strict=False))}
        scope.update({key: value for key, value in kwargs.items() if key not in others})
        scope.update({star: tuple(args[len(usual) :])} if star else {})
        scope.update({stars: others} if stars else {})
        evaluator = Evaluator(layer, self.function, scope, _stated_globals(layer))
        return evaluator.result(self.function.body)


def function_in(layer: Layer, key: str) -> ByName | ByCode | None:
    """Return the function under a key of a layer's config, or None if no function is there."""
    stored, kind = layer.config.get(key), layer.config.get(f"{key}_type")
    module = layer.config.get("module" if key == "function" else f"{key}_module")
    if isinstance(stored, str) and names.PATH.fullmatch(stored):  # As the user may state it.
        return ByName(names.module(stored, stored))
    if isinstance(stored, dict) and stored.get("class_name") == "__lambda__":
        inner = configs.plain(stored["config"])
        parts = inner.get("value") or [inner[key] for key in ("code", "defaults", "closure")]
        return _from_code(layer, None, *parts)
    if kind == "lambda":
        parts = [stored] if isinstance(stored, str) else configs.plain(stored)
        return _from_code(layer, module, *parts)
    if isinstance(stored, dict) and stored.get("class_name") == "function":
        return _from_name(stored.get("module"), stored["config"], key)
    if isinstance(stored, dict) and "class_name" in stored and "module" in stored:
        raise Unreadable(f"calls a {stored['class_name']} object, whose code is not saved")
    if kind == "function" or (key == "function" and isinstance(stored, str)):
        return _from_name(module, stored, key)
    return None


def value_of(stored: Any) -> Any:
    """Return a default, an argument or a closure's value as the evaluator takes it."""
    stored = configs.plain(stored)
    if isinstance(stored, list | tuple):
        return (Saved if isinstance(stored, list) else tuple)(map(value_of, stored))
    if isinstance(stored, dict) and stored.get("class_name") == "function":
        name = str(stored["config"])
        return names.public(str(stored.get("module")), name) or Named(name, "")
    if isinstance(stored, dict) and "class_name" in stored:
        return Named(str(stored["class_name"]), "")
    if isinstance(stored, dict):
        return {key: value_of(item) for key, item in stored.items()}
    return stored


def _stated_globals(layer: Layer) -> dict[str, Any]:
    def value(name: str, item: Any) -> Any:
        if isinstance(item, str) and names.PATH.fullmatch(item):
            return names.module(name, item)
        return tuple(item) if isinstance(item, list) else item  # The code must not change it.

    return {name: value(name, item) for name, item in (layer.config.get("globals") or {}).items()}


def _from_name(module: Any, name: Any, key: str) -> ByName:
    if named := names.public(str(module), str(name)):
        return ByName(named)
    where = f"{module}.{name}" if module and module != "builtins" else name
    problem = f"calls `{where}`, of which the file has only the name"
    if name == "preprocess_input":  # People import it so, from any family.
        raise Unreadable(problem, **{key: "keras.applications.vgg16.preprocess_input"})
    raise Unreadable(problem, key=str(name).rpartition(">")[2] if key == "function" else None)


def _from_code(
    layer: Layer, module: Any, text: Any, defaults: Any = None, closure: Any = None
) -> ByName | ByCode:
    data = _bytes_of(str(text))
    codes = unmarshal.read(data)
    if codes and (found := _of_library(layer, codes[0], module, closure)):
        return found
    function = following.read(codes if layer.version >= (3,) else backslashes.originals(data))
    if function is not None:
        return ByCode(function, value_of(defaults), value_of(closure))
    if not codes:
        raise Unreadable("has code that is damaged, or not that of Python 2.7 or 3.5 to 3.14")
    code = codes[0]
    numbers = [repr(value) for value in code.constants if isinstance(value, int | float)]
    raise Unreadable(
        f"has the function {code.name}({', '.join(code.locals[: code.arguments])}) with "
        "instructions that tfc does not read, such as those of `try`, `with` or a Python after "
        f"3.14. Its names are [{listing(code.names, 40)}], and its numbers [{listing(numbers, 20)}]"
    )


def _bytes_of(text: str) -> bytes:
    """Keras 2.1 began to write Base64. Before, each byte is a character."""
    if re.fullmatch(r"[A-Za-z0-9+/=\s]*", text):
        return base64.b64decode(text + "==") if len("".join(text.split())) % 4 != 1 else b""
    return text.encode("raw_unicode_escape")


def _of_library(layer: Layer, code: Code, module: Any, closure: Any) -> ByName | None:
    """Keras 2 saves the code even of a library's function, which is better known by its name."""
    installed = _INSTALLED.fullmatch(code.filename.replace("\\", "/"))
    name = code.name
    if name in _WRAPPERS and re.search(
        r"\b(tensorflow(_core)?.python|packages.keras)\b", code.filename
    ):
        wrapped = [v for k, v in zip(code.free, closure or (), strict=False) if k in _WRAPPED]
        name = next((item for item in wrapped if isinstance(item, str)), name)
        if name in _WRAPPERS or not names.public(str(module), name):
            raise Unreadable(
                f"calls a function of {module or 'a library'}, and Keras saved only the decorator "
                "around it",
                function="tensorflow.nn.softmax",
            )
    elif installed and not module:
        module = installed[1].replace("/", ".")
    named = names.public(str(module), name)
    is_known = named is not None and names.functions_at(layer, named.paths[0])
    return ByName(named) if named and (is_known or name != code.name) else None
