"""The array types that the package passes around, and their rounding."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Booleans: TypeAlias = NDArray[np.bool_]
Strings: TypeAlias = NDArray[np.str_]
Complexes: TypeAlias = NDArray[np.complex128]
# For code that is written once for several element types, such as real and complex modes.
Array: TypeAlias = NDArray[Any]

# The spacing of float64 at 1.
EPSILON = 2.0**-52
