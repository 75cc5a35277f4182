"""Writes random problems in ordinary Python, over all of the syntax that compiles."""

import random

HEAD = """
import bisect, heapq, math
from collections import deque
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
}
# I is a whole number, F a real, C a condition, L a list of whole numbers, M one that may be changed, and V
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
"""
DRAWS = """
draw.integer(0, 1) ; int(draw.chance(0.25)) ; draw.categorical([1, 1 + abs(I) % 3])
draw.binomial(abs(I) % 3, 0.5)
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
"""
LISTS = """
[I, I] ; L[1:] ; L[:I] ; L[I:I] ; L[::-1] ; L[::2] ; (L + L)[:4] ; sorted(L)
sorted(L, key=lambda K: K % 3, reverse=True)
[K + I for K in L] ; [K for K in L if K > I] ; list(range(I % 4)) ; [I] * (I % 3) ; (L if C else L)
list(reversed(L))
[*L, I][-3:] ; ROWS[I % 3]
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
"""
RISKY = "N = l[I] ; N = 6 // I ; N = l.pop() if l is own else 0 ; assert I != 3 ; N = NEXT[I % 4] + 1"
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
}


def _choices(text):
    return [x.strip(" ") for line in text.strip().splitlines() for x in line.split(" ; ")]


class Writer:
    def __init__(self, seed):
        self.random, self.names, self.draws = random.Random(seed), 0, 2
        self.fields = self.random.sample(sorted(FIELDS), self.random.randint(1, 3))
        self.varying = ["own", *("s.queue" for x in self.fields if x == "queue")]
        self.changing = self.varying + [f"s.{x}" for x in self.fields if x in ("few", "long")]
        self.own = [x for name in self.fields for x in _choices(BY_FIELD.get(name, ""))]

    def text(self):
        fields = "".join(
            f"    {x}: object = field(default_factory=lambda: {FIELDS[x]})\n" for x in self.fields
        )
        body = "".join(self.block(2, 2, False, self.random.randint(3, 6)))
        return (
            f"{HEAD}@dataclass\nclass State:\n    number: int = 1\n{fields}\n"
            "@dataclass(frozen=True, kw_only=True)\nclass Program(onlineco.Problem):\n"
            "    inputs = ('x',)\n\n    def start(self, draw):\n        return State()\n\n"
            "    def arrive(self, t, s, draw):\n        return (draw.integer(-1, 2),)\n\n"
            "    def step(self, s, arrival, accept, t, draw):\n"
            "        (x,), a, b, r = arrival, s.number, 2 * accept, 0.0\n        l = own = [x, t]\n"
            f"{body}\n        s.number = a % 11\n        return s, r + b % 5 + sum(l) % 3 + len(own), False\n"
        )

    def block(self, indent, depth, in_loop, count=None):
        for _ in range(count or self.random.randint(1, 2)):
            choices = _choices(STATEMENTS) + ["if C:|\tbreak", "if C:|\tcontinue"] * 4 * in_loop
            luck = self.random.random()
            choices = _choices(RISKY) if luck < 0.015 else self.own if luck < 0.4 and self.own else choices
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
            elif letter in "IFCLMVNK" and not is_word:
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
            }
            return pick(atoms[kind]) if kind != "I" else f"({pick(atoms[kind])})"
        if kind == "I" and self.draws and self.random.random() < 0.08:
            self.draws -= 1
            return self.filled(pick(_choices(DRAWS)), size - 1)
        forms = {"I": NUMBERS, "F": REALS, "C": CONDITIONS, "L": LISTS}[kind]
        return f"({self.filled(pick(_choices(forms)), size - 1)})"
