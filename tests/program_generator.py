"""Writes random problems in ordinary Python, over all of the syntax that compiles."""

import random

HEAD = """
import bisect, heapq, math
from collections import OrderedDict, deque
from dataclasses import dataclass, field, replace
import numpy as np
import onlineco

TABLE, ROWS, NEXT = [3, -1, 4, 1, -5, 9], [[1, 2], [3], [4, 5, 6]], [1, 2, None, 0]
GRID, RATES = np.arange(12).reshape(3, 4) - 5, {"low": 1, "high": 4}
BY_KEY = {(0, 1): 2, (1, 1): 7, (2, 0): -3}

@dataclass
class Job:
    left: int
    worth: int

    def work(self, amount):
        if amount > self.left:
            self.left = 0
            return False
        self.left -= amount
        return True

def bump(entries, index, amount):
    if 0 <= index < len(entries):
        entries[index] += amount

def first_above(entries, limit):
    for place, entry in enumerate(entries):
        if entry > limit:
            return place
    return -1

def evens(entries):
    for entry in entries:
        if entry % 2 == 0:
            yield entry

"""
FIELDS = {
    "few": "[1, 0, 2]",
    "long": "[k % 3 for k in range(11)]",
    "queue": "[2]",
    "heap": "[]",
    "jobs": "[Job(2, 1)]",
    "grid": "[[0, 1] for _ in range(2)]",
    "lanes": "[[] for _ in range(9)]",
    "recent": "deque([1], maxlen=3)",
    "maybe": "None",
    "mode": "'low'",
    "counts": "{'a': 0, 'b': 1}",
    "wide": "2**59 + 5",
    "real": "0.5",
    "row": "np.array([1, 0, 2, -1])",
    "board": "np.zeros((3, 2), dtype=int)",
    "levels": "np.array([0.5, 1.5])",
    "sizes": "np.zeros(0, dtype=int)",
    "seen": "set()",
    "pages": "OrderedDict()",
    "twins": "[[0], [1]]",
}
DRAWS_AT_MOST = 2
# A is an array of four whole numbers, I a whole number,
# F a real, C a condition, L a list of whole numbers, M one that may be changed, and V
# one whose length may change. B is a block, P one within a loop, N a name to assign, and K a new name.
NUMBERS = """
(I + I) ; (I - I) ; (I * I) % 17 ; I // 3 ; I % -4 ; I // (abs(I) + 1) ; -I ; abs(I) ; min(I, I)
max(I, I, I)
(I if C else I) ; (I and I) ; (I or I) ; int(C) ; (I & I) ; (I ^ 5) ; (I >> 1) ; (1 << I % 5) ; int(F)
round(F)
math.floor(F) ; math.ceil(F) ; len(L) ; sum(L) ; max(L, default=0) ; min(L + [I]) ; (L + [7])[-1] ; L.count(I)
TABLE[I % 6] ; TABLE[-(I % 6) - 1] ; int(GRID[I % 3, I % 4]) ; int(GRID[I % 3][1]) ; sum(ROWS[I % 3])
len(ROWS[I % 3])
(NEXT[I % 4] or 0) ; BY_KEY.get((I % 3, 1), 0) ; RATES['low' if C else 'high'] ; first_above(L, I)
sum(evens(L))
sum(K * 2 for K in L if C) ; next((K for K in L if K > I), -2) ; divmod(I, 3)[1] ; int(np.clip(I, -1, 2))
max(range(3), key=lambda K: (K - I) % 3) ; bisect.bisect([0, 2, 5], I) ; sorted([I, I, I])[1] ; I.bit_count()
sum(K * k for K, k in zip(L, L)) ; math.gcd(I, 6) ; sum(map(abs, L))
int(A.sum()) ; int(A[I % 4]) ; int(A.argmax()) ; int((A > I).sum()) ; len(A[A > I]) ; int(A[I % 4 :].max())
int(A @ A % 9) ; int(np.outer(A, A).sum(axis=1)[I % 4] % 5) ; int(np.rot90(GRID, I)[0, I % 3])
len({I, I, 1}) ; sum(sorted({K % 3 for K in L})) ; len(['a', 'bcd'][I % 2].upper() + 'x')
(I * 6364136223846793005 + 1) & 7 ; (1 << I % 70) >> I % 70 & 3 if I == 7 else 1
(I * 10**17 + 3) // 10**16 % 7
sum(k * K for k, K in enumerate(evens(L))) ; len(f'{"low" if C else "high"}!')
"""
ARRAYS = """
np.array([I, I, 1, 2]) ; (A + A) ; A * I % 5 ; A[::-1] ; np.roll(A, I) ; np.where(A > I, A, I) ; np.sort(A)
np.maximum(A, I) ; np.cumsum(A) ; GRID[I % 3] ; (A if C else A) ; np.vstack([A, A]).min(axis=0) ; A[A % 4]
np.concatenate([A[:2], A[2:]]) ; A.reshape(2, 2).T.flatten() ; (A // 2).copy()
"""
DRAWS = """
draw.integer(0, 1) ; int(draw.chance(0.25)) ; draw.categorical([1, 1 + abs(I) % 3])
draw.binomial(abs(I) % 3, 0.5) ; draw.choice([I, 2, 5]) ; draw.choice(2, p=[0.25, 0.75])
"""
REALS = """
I / 4 ; (F + F) ; F * 0.75 ; F % 0.3 ; F // 0.25 ; max(F, I) ; (F if C else 0) ; math.sqrt(abs(I))
round(F * 1.1, 1)
float(np.minimum(F, 1.5)) ; I / (1 + abs(I)) ; abs(F) ** 2 % 7
"""
CONDITIONS = """
I < I ; I == I ; I >= I ; F > 0.4 ; I < I <= I ; (C and C) ; (C or C) ; (not C) ; I in L
I not in (1, 3) ; I in range(0, 6, 2)
bool(L) ; L == L ; L < L ; (I, I) <= (I, I) ; any(K > I for K in L) ; all(K != I for K in L)
NEXT[I % 4] is None
(0 <= a < len(l) and l[a] > 0) ; (b != 0 and a % b == 0) ; (len(l) < 2 or l[1] > I) ; accept
bool((A > I).any()) ; bool((A == A).all()) ; I in {I, 2} ; {I, 1} <= {I, I, 1}
"""
LISTS = """
[I, I] ; L[1:] ; L[:I] ; L[I:I] ; L[::-1] ; L[::2] ; (L + L)[:4] ; sorted(L)
sorted(L, key=lambda K: K % 3, reverse=True)
[K + I for K in L] ; [K for K in L if K > I] ; list(range(I % 4)) ; [I] * (I % 3) ; (L if C else L)
list(reversed(L))
[*L, I][-3:] ; ROWS[I % 3] ; A[: I % 5].tolist() ; np.flatnonzero(A).tolist()
"""
STATEMENTS = """
N = I ; N = I ; N += I ; a, b = b, a + 1 ; r += F ; if C:B ; if C:B ; if C:B|else:B ; if C:B|elif C:B|else:B
for K in L[:3]:P ; for K in range(I % 4):P ; for K in range(2):P|else:B ; for K in range(12):P
K = I % 5|while K > 0 and C:|\tK -= 1P ; K = 0|while True:|\tK += 1|\tif K > I % 4:|\t\tbreakP
if C:|\treturn s, r + I, C ; l = list(L)[:5] ; l = M if C else l ; l = M ; bump(M, I, I) ; M.sort()
M.reverse()
if l:|\tl[I % len(l)] = I ; if len(l) > 1:|\tl[0], l[-1] = l[-1], l[0] ; K = V|if len(K) < 6:|\tK.append(I)
K = V|if K:|\tN = K.pop(I % len(K)) ; K = V|if len(K) < 6:|\tK.insert(I, I) ; K = V|if a in K:|\tK.remove(a)
K = V|del K[I:I] ; K = V|if len(K) < 5:|\tK += [I, I] ; K = V|K[1:2] = L[:2]|del K[6:]
match I % 4:|\tcase 0 | 2:|\t\tN = I|\tcase 1 if C:|\t\tN += 1|\tcase _:|\t\tr -= 1
def K(amount):|\tnonlocal a|\tif amount > a:|\t\treturn 1|\ta -= 1|\treturn 0|b += K(I)
if len(l) > 0:|\ta, *K = l|\tb = len(K) ; if (K := I) > 0:|\tN = K
K = A + 0|K[I % 4] = I|K[K > I] -= 1|N = int(K.sum()) ; K = A * 1|v = K[1:]|v += I|N = int(K[I % 4])
K = np.zeros((2, 4), dtype=int)|K[I % 2] = A|K[:, I % 4] += 1|N = int(K.max(axis=0).sum())
K = {'a': I, 'b': 1}|for key, load in K.items():|\tN += load|\tK['b'] = I ; K = zip(L, L)|N = len(list(K))
K = {}|K[I] = I|K[I] = 2|N = sum(K.values()) + len(K)
K = Job(I, 1)|same = K if C else Job(0, 0)|same.left += 2|N = K.left
"""
RISKY = "N = l[I] ; N = 6 // I ; N = l.pop() if l is own else 0 ; assert I != 3 ; N = NEXT[I % 4] + 1"
# What Python alone can play, at least in some episodes.
AWKWARD = """
try:|\tN = l[I]|except IndexError:|\tN = 0 ; N = len(str(I)) ; K = zip(L, L)|N = len(list(K)) + len(list(K))
N = (I * 10**10) ** 2 % 7 ; N = [0.5, 2**53 + 1][I % 2] % 2 == 1 ; N = int(np.argsort(A)[0])
"""
RARE = "if draw.chance(0.0001):B"
BY_FIELD = {
    "heap": """heapq.heappush(s.heap, (I % 5, I % 3))
        if s.heap and s.heap[0][0] <= I:|\ta, b = heapq.heappop(s.heap)
        while len(s.heap) > 2:|\tN += heapq.heappop(s.heap)[1]
        N = heapq.heappushpop(s.heap, (I % 5, 0))[0]""",
    "jobs": """if len(s.jobs) < 4:|\ts.jobs.append(Job(I % 4, I % 3)) ; for K in s.jobs:|\tN += K.work(I % 2)
        if s.jobs:|\tK = s.jobs[0]|\tK.left -= 1|\tif K.left <= 0:|\t\ts.jobs.pop(0)|\t\tr += K.worth
        s.jobs = [K for K in s.jobs if K.left > 0] ; s.jobs.sort(key=lambda K: K.left)
        if s.jobs:|\tK = max(s.jobs, key=lambda job: job.worth)|\tK.worth -= I % 2
        N = sum(K.left for K in s.jobs)
        if s.jobs:|\tK = s.jobs.pop()|\ts.jobs.insert(0, replace(K, worth=I % 3))""",
    "grid": "s.grid[I % 2][I % 2] += I % 3 ; l = s.grid[I % 2] ; N = sum(map(sum, s.grid)) ; "
    "s.grid.reverse()",
    "lanes": """s.lanes[I % 9].append(I % 7) ; K = s.lanes[I % 9]|if K:|\tN = K.pop(0)
        N = sum(len(K) for K in s.lanes)
        N = sum(s.lanes[I % 9])""",
    "recent": "s.recent.append(I % 9) ; s.recent.appendleft(I % 9) ; "
    "if s.recent:|\tN = s.recent.popleft() ; N = sum(s.recent)",
    "maybe": "s.maybe = I % 9 if C else None ; if s.maybe is not None:|\tN = s.maybe + 1 ; "
    "if s.maybe:|\ts.maybe -= 1",
    "mode": "s.mode = 'high' if C else 'low' ; N += RATES[s.mode] ; if s.mode == 'high':B",
    "counts": "s.counts['a' if C else 'b'] += I % 3 ; N = sum(s.counts.values()) ; "
    "N = len(max(s.counts, key=s.counts.get))",
    "wide": "s.wide ^= 1 << I % 62 ; N = s.wide % 7 ; N = s.wide // 3 & 7 ; N = s.wide >> I % 62 & 3",
    "real": "s.real = F % 5 ; r += s.real",
    "row": """s.row = A % 7 ; s.row[I % 4] += 1 ; s.row[1:] = s.row[:-1] ; N = int(s.row.dot(A) % 5)
        s.row %= 3""",
    "board": """s.board[I % 3, I % 2] = I % 4 ; s.board[I % 3 :] += 1 ; N = int(s.board.sum(axis=0)[I % 2])
        K = s.board.all(axis=1)|s.board = np.vstack([np.zeros((K.sum(), 2), dtype=int), s.board[~K]])
        for K in s.board:|\tK[0] = I % 3""",
    "levels": "s.levels = (s.levels * 0.5 + F) % 3 ; r += float(s.levels.mean()) ; s.levels[I % 2] = I % 3",
    "sizes": """s.sizes = np.append(s.sizes, I % 5)[-5:] ; s.sizes = s.sizes[s.sizes > I]
        N = int(s.sizes.sum())""",
    "seen": "s.seen.add(I % 5) ; s.seen.discard(I) ; N = len(s.seen) + (I in s.seen) ; s.seen ^= {I % 3}",
    "pages": """s.pages[I % 4] = I % 3 ; N = s.pages.pop(I, 0) ; N = sum(k * K for k, K in s.pages.items())
        if a in s.pages:|\ts.pages.move_to_end(a)
        if len(s.pages) > 1:|\tdel s.pages[list(s.pages)[I % 2]]""",
    "twins": "s.twins[I % 2][0] += 1 ; N = s.twins[0][0] ; if x == 2 and t == 1:|\ts.twins[0] = s.twins[1]",
}


def _choices(text):
    return [x.strip(" ") for line in text.strip().splitlines() for x in line.split(" ; ")]


class Writer:
    def __init__(self, seed):
        self.random, self.names, self.draws = random.Random(seed), 0, DRAWS_AT_MOST
        self.fields = self.random.sample(sorted(FIELDS), self.random.randint(1, 3))
        self.varying = ["own", *("s.queue" for x in self.fields if x == "queue")]
        self.changing = self.varying + [f"s.{x}" for x in self.fields if x in ("few", "long")]
        self.own = [x for name in self.fields for x in _choices(BY_FIELD.get(name, ""))]

    def text(self):
        fields = "".join(
            f"    {x}: object = field(default_factory=lambda: {FIELDS[x]})\n" for x in self.fields
        )
        body = "".join(self.block(2, 2, False, self.random.randint(3, 6)))
        draws, self.draws = self.draws, 0
        rule, self.draws = self.filled("C or I > I", 2), draws
        names = "(x,), a, b, r = arrival, s.number, 2 * accept, 0.0\n        l = own = [x, t]"
        return (
            f"{HEAD}@dataclass\nclass State:\n    number: int = 1\n{fields}\n"
            "@dataclass(frozen=True, kw_only=True)\nclass Program(onlineco.Problem):\n"
            "    inputs = ('x',)\n\n    def start(self, draw):\n        return State()\n\n"
            "    def arrive(self, t, s, draw):\n        return (draw.integer(-1, 2),)\n\n"
            "    def observe(self, t, s, arrival):\n        return arrival\n\n"
            "    def baselines(self):\n        return {'rule': self.rule}\n\n"
            f"    def rule(self, t, s, arrival, accept=False):\n        {names}\n"
            f"        return bool({rule})\n\n"
            f"    def step(self, s, arrival, accept, t, draw):\n        {names}\n"
            f"{body}\n        s.number = a % 11\n        return s, r + b % 5 + sum(l) % 3 + len(own), False\n"
        )

    def block(self, indent, depth, in_loop, count=None):
        for _ in range(count or self.random.randint(1, 2)):
            choices = _choices(STATEMENTS) + ["if C:|\tbreak", "if C:|\tcontinue"] * 4 * in_loop
            luck = self.random.random()
            choices = _choices(RISKY) if luck < 0.015 else self.own if luck < 0.4 and self.own else choices
            choices = _choices(AWKWARD) if luck > 0.99 else choices
            if 0.96 < luck <= 0.99 and depth and self.draws:
                choices, self.draws = [RARE], self.draws - 1
            form = self.random.choice(
                [x for x in choices if depth or not {"B", "P"} & set(x.replace("Job", ""))] or ["pass"]
            )
            yield self.filled(form.replace("0 | 2", "0 \0 2"), 2, indent, depth, in_loop).replace("\0", "|")

    def filled(self, form, size, indent=0, depth=0, in_loop=False):
        self.names += 1
        name, found = f"k{self.names}", "\n" + "    " * indent if indent else ""
        for place, letter in enumerate(form):
            is_word = (form[place + 1 : place + 2].isalpha() or form[place + 1 : place + 2] == "_") or (
                form[place - 1 : place].isupper() and place
            )
            if letter in "BP" and (not is_word or form[place - 1] in ":k") and form[place - 1] in ":1k":
                found += "".join(self.block(indent + 1, depth - 1, in_loop or letter == "P"))
            elif letter in "AIFCLMVNK" and not is_word:
                found += name if letter == "K" else self.expression(letter, size)
            else:
                found += {"|": "\n" + "    " * indent, "\t": "    "}.get(letter, letter)
        return found

    def expression(self, kind, size):
        pick = self.random.choice
        if kind in "MVN":
            return pick({"M": self.changing, "V": self.varying, "N": "ab"}[kind])
        if size <= 0 or self.random.random() < 0.45:
            atoms = {
                "I": ["a", "b", "x", "t", "x", "1", "2", "(-3)"],
                "F": ["0.5", "(x / 2)", "(a * 0.25)"],
                "C": ["accept", "(x > 0)", "(a < b)"],
                "L": ["l", "l", *self.changing],
                "A": ["np.array([x, t, a, 1])", "GRID[1]", *(f"s.{x}" for x in self.fields if x == "row")],
            }
            return pick(atoms[kind]) if kind != "I" else f"({pick(atoms[kind])})"
        if kind == "I" and self.draws and self.random.random() < 0.08:
            self.draws -= 1
            return self.filled(pick(_choices(DRAWS)), size - 1)
        forms = {"I": NUMBERS, "F": REALS, "C": CONDITIONS, "L": LISTS, "A": ARRAYS}[kind]
        return f"({self.filled(pick(_choices(forms)), size - 1)})"
