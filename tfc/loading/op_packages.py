"""Loading the libraries that have a graph's ops from installed packages, which are not imported."""

from __future__ import annotations

import importlib.machinery
import mmap
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from tfc.capi import library_version, protos
from tfc.capi.loader import version_tuple
from tfc.errors import LibraryError, MissingFileError
from tfc.graphdef import messages, registry
from tfc.handles.library import Library

_ENDINGS = (".so", ".dylib", ".dll")
_REGISTERS_OPS = (b"OpDefBuilder", b"TF_NewOpDefinitionBuilder")  # In C++, and in C.

# The packages that are looked for without being asked, and patterns for their ops.
PACKAGES = {
    "tensorflow-text": (
        r"TFText>.*|\w*Sentencepiece\w+|\w*Tokenize\w*|Wordpiece\w+|CaseFoldUTF8|FastBert\w+"
        r"|Normalize\w*UTF8\w*|RegexSplit\w+|SentenceFragments\w*|ConstrainedSequence"
        r"|MaxSpanningTree|RougeL|FindSourceOffsets"
    ),
    "tensorflow-decision-forests": r"SimpleML\w+",
}


def open_files(given: Iterable[str]) -> None:
    """Load those of `op_libraries=` that are files. The others must be there.

    Raises `MissingFileError`, or `LibraryError` for what does not suit libtensorflow.
    """
    for item in given:
        if os.path.isabs(item) and not os.path.isdir(item):
            _load(item)
        else:
            _libraries_of(item)


def provide_for(graph_def: protos.Message, given: Sequence[str]) -> dict[str, str | None]:
    """Do `provide` for the ops of a graph and of its functions."""
    ops = {node.op for node in messages.all_nodes(graph_def)} - messages.functions(graph_def).keys()
    return provide(sorted(ops), given)


def provide(ops: Iterable[str], given: Sequence[str]) -> dict[str, str | None]:
    """Load what has these ops, from the folders and packages `given` or else from a known package.

    Returns the ops that were looked for, each with None or with why it is still lacking.
    """
    places = [item for item in given if not os.path.isfile(item)]
    owners = {op: _owner(op) for op in ops}
    sought = [op for op, owner in owners.items() if places or owner]
    for place in places:
        _load_for(sought, _libraries_of(place))
    causes: dict[str, str] = {}
    for name in dict.fromkeys(owners[op] for op in sought if not registry.find(op)):
        if name is None:
            continue
        try:
            _load_for([op for op in sought if owners[op] == name], _libraries_of(name))
            causes[name] = f"The {name} that is installed lacks them; install a newer one"
        except (MissingFileError, LibraryError) as error:
            causes[name] = str(error)
    return {op: None if registry.find(op) else causes.get(owners[op] or "", "") for op in sought}


def _owner(op: str) -> str | None:
    return next((name for name, pattern in PACKAGES.items() if re.fullmatch(pattern, op)), None)


def _load_for(ops: Collection[str], libraries: list[str]) -> None:
    """A library's bytes have the names of its ops, unless the compiler has split a short one."""
    for is_named in (True, False):
        for path in libraries:
            if not (lacking := [op for op in ops if not registry.find(op)]):
                return
            if not is_named or _holds(path, [f"{op}\0".encode() for op in lacking]):
                _load(path)


def _libraries_of(place: str) -> list[str]:
    """Return the op libraries of a folder or a package, the smallest first."""
    folder = place if os.path.isabs(place) else _package_folder(place)
    found = [path for path in _shared_libraries(folder) if _holds(path, _REGISTERS_OPS)]
    if not found:
        raise MissingFileError(f"there is no op library in or below {folder}")
    _require_match(found[0])
    return sorted(found, key=os.path.getsize)


def _package_folder(name: str) -> str:
    spec = importlib.machinery.PathFinder.find_spec(name.replace("-", "_"))
    if spec is None or not spec.submodule_search_locations:
        name = name.replace("_", "-")
        version = ".".join(map(str, version_tuple(library_version())))
        raise MissingFileError(
            f"The package {name} is not installed. Install the release for this TensorFlow, if "
            f"there is one: pip install {name} 'tensorflow=={version}.*'"
        )
    return next(iter(spec.submodule_search_locations))


def _shared_libraries(folder: str) -> Iterator[str]:
    for parent, _, names in sorted(os.walk(folder)):
        paths = (os.path.join(parent, name) for name in sorted(names) if name.endswith(_ENDINGS))
        yield from (path for path in paths if os.path.isfile(path) and os.path.getsize(path))


def _holds(path: str, words: Iterable[bytes]) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(word) >= 0 for word in words)


def _load(path: str) -> None:
    _require_match(path)
    Library(path)


def _require_match(path: str) -> None:
    """TensorFlow's C++ interface changes with each minor version, and a misfit may crash."""
    folders = (x for x in Path(path).parents if (x / "__init__.py").is_file())
    if (package := next(reversed(list(folders)), None)) is None:
        return
    from importlib import metadata

    running = version_tuple(library_version())
    for found in metadata.distributions(name=package.name, path=[str(package.parent)]):
        for requirement in found.requires or ():
            stated = re.match(r"tensorflow(?:[-_](?:cpu|macos))?\s*\(?([<>=~!][^;]*)", requirement)
            if not stated or "extra" in requirement or re.fullmatch(r">[^<]*", stated[1]):
                continue
            lowest = re.search(r"[>=~]=\s*([\d.]+)", stated[1])
            if lowest and (built := version_tuple(lowest[1])) != running:
                name, wanted = package.name.replace("_", "-"), ".".join(map(str, built))
                raise LibraryError(
                    f"{name} {found.version} is built for TensorFlow {wanted}, but libtensorflow "
                    f"is {library_version()}. Run pip install 'tensorflow=={wanted}.*', or "
                    f"install the {name} for this version, if there is one"
                )
