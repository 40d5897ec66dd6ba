"""Turn the C declarations in tfc/capi/headers into the module tfc.capi._ffi.

This is cffi's out-of-line ABI mode: the result is plain Python, so no compiler is needed and
nothing is parsed at import. The package build runs it; so does `python build_ffi.py`.
"""

from pathlib import Path

import cffi

ROOT = Path(__file__).resolve().parent


def build(destination: Path = ROOT) -> None:
    """Write tfc/capi/_ffi.py below `destination`."""
    builder = cffi.FFI()
    headers = (ROOT / "tfc" / "capi" / "headers").glob("*.h")
    # Every other header uses the types, so they go first.
    for header in sorted(headers, key=lambda path: (path.name != "types.h", path.name)):
        builder.cdef(header.read_text(encoding="utf-8"))
    builder.set_source("tfc.capi._ffi", None)
    builder.compile(tmpdir=str(destination))


if __name__ == "__main__":
    build()
