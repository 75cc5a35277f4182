"""φ of a learned score, which is its gradient in θ, from a kernel."""

import functools
from collections.abc import Callable
from typing import Any

from onlineco import ops
from onlineco.compiler.engine import Engine, Grid
from onlineco.compiler.named import NamedKernel, NamedProgram, Results
from onlineco.core.devices import Array
from onlineco.models.learned import activation
from onlineco.ops import Lanes


class UnitFeatures:
    """φ is x ⊗ (the score's slope in each unit's input, and 1), and then the units' values."""

    def __init__(self, engine: Engine, variables: int, units: int) -> None:
        self.engine, self.rows, self.units = engine, variables + 1, units
        self.size = self.rows * (units + 1) + units
        self._kernel = functools.cache(self._compiled)

    def __call__(self, network: dict[str, Array], variables: Array, weights: Array) -> Array:
        """Σ weight · φ over the options, as float32 [size, states], from [K, V, states] and [K, states].

        `network` has the variables' `centre` and `scale`, the `inner` weights of what those make of them,
        and the `outer` weights.
        """
        return self._kernel(*weights.shape)(0, variables=variables, weights=weights, **network)["phi"][:, 0]

    def _compiled(self, options: int, states: int) -> NamedKernel:
        count = self.rows - 1
        sizes = {"centre": count, "scale": count, "inner": self.rows * (self.units + 1), "outer": self.units}
        sizes |= {"weights": options * states, "variables": options * count * states}
        program = NamedProgram(
            functools.partial(self._program, options, states),
            {name: (size,) for name, size in sizes.items()},
            {"phi": self.size},
            fast_math=True,
        )
        return NamedKernel(self.engine, program, 1, states)

    def _program(self, options: int, states: int, grid: Grid, **tables: Any) -> Results:
        columns = self.units + 1

        def own(name: str, row: Lanes) -> Lanes:
            return ops.lookup(tables[name], row * states + grid.lane)

        def factors(option: int) -> tuple[ops.Array, ...]:
            def standard(i: Lanes) -> Lanes:
                x = own("variables", option * (self.rows - 1) + i) - ops.lookup(tables["centre"], i)
                return ops.where(i < self.rows - 1, x * ops.lookup(tables["scale"], i), 1.0)

            def unit(j: Lanes, found: tuple[ops.Array, ops.Array]) -> tuple[ops.Array, ops.Array]:
                def add(i: Lanes, z: Lanes) -> Lanes:
                    return z + x.inside(i) * ops.lookup(tables["inner"], i * columns + j)

                value, slope = activation(ops.fold(add, 0.0, self.rows))
                slope = weight * slope * ops.lookup(tables["outer"], j)
                return found[0].set_inside(j, slope), found[1].set_inside(j, weight * value)

            x, weight = ops.tabulate(self.rows, standard), own("weights", 0 * grid.group + option)
            slopes, values = (ops.tabulate(columns, lambda j: weight) for _ in range(2))
            return x, *ops.fold(unit, (slopes, values), self.units)

        each = [factors(option) for option in range(options)]

        def products(i: Lanes) -> None:
            def entry(j: Lanes) -> None:
                grid.note(
                    "phi", i * columns + j, sum(x.inside(i) * slopes.inside(j) for x, slopes, _ in each)
                )

            _for_each(entry, columns)

        def value(j: Lanes) -> None:
            grid.note("phi", self.rows * columns + j, sum(values.inside(j) for *_, values in each))

        _for_each(products, self.rows)
        _for_each(value, self.units)
        return {}


def _for_each(do: Callable[[Lanes], None], count: int) -> None:
    def once(i: Lanes, unused: Lanes) -> Lanes:
        do(i)
        return 0

    ops.fold(once, 0, count)


unit_features = functools.lru_cache(4)(UnitFeatures)  # each keeps its kernels
