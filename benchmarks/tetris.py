"""Tetris on 10 rows and 6 columns, with the usual variables of a board, beside Dellacherie's rule."""

from dataclasses import dataclass

import numpy as np

import onlineco

ROWS, COLUMNS = 10, 6
PIECES = [
    np.array(rows)
    for rows in (
        [[1, 1, 1, 1]],
        [[1, 1], [1, 1]],
        [[0, 1, 0], [1, 1, 1]],
        [[0, 1, 1], [1, 1, 0]],
        [[1, 1, 0], [0, 1, 1]],
        [[1, 0, 0], [1, 1, 1]],
        [[0, 0, 1], [1, 1, 1]],
    )
]
TURNS = [2, 1, 4, 2, 2, 4, 4]  # that differ
DELLACHERIE = {"height": -1, "eroded": 1, "row changes": -1, "column changes": -1, "holes": -4, "wells": -1}


def dropped(board, piece, move):
    """A new board, its cleared lines, the landing height, the eroded cells, and whether the game is lost."""
    shape, column = np.rot90(PIECES[piece], move // COLUMNS), move % COLUMNS
    (height, width), row = shape.shape, -1
    while (
        row + height < ROWS and not (board[row + 1 : row + 1 + height, column : column + width] & shape).any()
    ):
        row += 1
    board = board.copy()
    if row >= 0:
        board[row : row + height, column : column + width] |= shape
    is_full = board.all(axis=1)
    lines = is_full.sum()
    eroded = lines * shape[is_full[max(row, 0) : max(row, 0) + height]].sum()
    board[lines:], board[:lines] = board[~is_full], 0
    return board, lines, ROWS - row - (height - 1) / 2, eroded, row < 0


@dataclass(frozen=True, kw_only=True)
class Tetris(onlineco.Problem):
    inputs, options, fast_math = ("piece",), 4 * COLUMNS, True

    def start(self, draw):
        return np.zeros((ROWS, COLUMNS), dtype=int)

    def arrive(self, t, board, draw):
        return draw.choice(7)

    def candidates(self, t, board, piece):
        return [
            turn * COLUMNS + column
            for turn in range(TURNS[piece])
            for column in range(COLUMNS + 1 - PIECES[piece].shape[1 - turn % 2])
        ]

    def must_accept(self, t, board, piece):
        return True

    def observe(self, t, board, piece, move):
        board, _, height, eroded, is_lost = dropped(board, piece, move)
        wall = np.ones((ROWS, 1), dtype=int)
        walled, depth, wells = np.hstack([wall, board, wall]), np.zeros(COLUMNS, dtype=int), 0
        for row in walled:
            depth = (depth + 1) * (row[:-2] & row[2:] & (1 - row[1:-1]))
            wells += depth.sum()
        is_covered = board.cumsum(axis=0) > 0
        return {
            "height": height,
            "eroded": eroded,
            "row changes": abs(np.diff(walled)).sum(),
            "column changes": abs(np.diff(board, axis=0)).sum() + COLUMNS - board[-1].sum(),
            "holes": is_covered.sum() - board.sum(),
            "wells": wells,
            "is lost": is_lost,
        }

    def step(self, board, piece, move):
        board, lines, _, _, is_lost = dropped(board, piece, move)
        return board, lines, is_lost

    def baselines(self):
        def worth(t, board, piece, move):
            seen = self.observe(t, board, piece, move)
            return sum(weight * seen[name] for name, weight in DELLACHERIE.items()) - 1000 * seen["is lost"]

        return {"Dellacherie": lambda *at: max(self.candidates(*at), key=lambda move: worth(*at, move))}


if __name__ == "__main__":
    policy = onlineco.fit(Tetris(n=100), seconds=120, fallback=False, settings={"threads": 1})
    print(onlineco.evaluate(policy, episodes=4096))
