"""Products of powers, on NumPy's arrays or PyTorch's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.models.basis import MAX_FEATURES

_EXPONENTS = np.arange(2.0 * MAX_FEATURES)


def monomials(leading: Any, variables: Any, degrees: Sequence[int]) -> Any:
    """[..., L] and [V, ...] → [..., L·Π degrees]: `leading` times every product of powers."""
    for x, degree in zip(variables, degrees):
        powers = x[..., None] ** ops.like(_EXPONENTS, x)[:degree]
        products = leading[..., :, None] * powers[..., None, :]
        leading = products.reshape(*products.shape[:-2], products.shape[-2] * degree)
    return leading
