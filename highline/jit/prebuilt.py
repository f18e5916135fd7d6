"""Where a wheel keeps its machine code, and which processors can run it."""

import functools
import hashlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
STORE = PACKAGE / "jit" / "machine_code"

# A level of the x86-64 psABI, which adds AVX2 and FMA. Its features are in LLVM's spelling.
PORTABLE_CPU = "x86-64-v3"
PORTABLE_FEATURES = (
    "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,"
    "+sse3,+sse4.1,+sse4.2,+ssse3,+xsave"
)


def runs_portable_code(features: str) -> bool:
    """Whether a processor with these features has all that `PORTABLE_CPU` may use."""
    return set(PORTABLE_FEATURES.split(",")) <= set(features.split(","))


@functools.cache
def folder() -> Path:
    """The folder for the code of exactly these sources. An edit to any of them renames it."""
    contents = sorted(path.read_bytes() for path in PACKAGE.rglob("*.py"))
    return STORE / hashlib.sha256(b"".join(contents)).hexdigest()[:16]
