"""Finds loops by control flow, since LLVM does not always lay a loop's blocks out together."""

import re
from collections import defaultdict

_JUMP = re.compile(r"(?P<guard>@\S+ )?(?:bra\S* (?P<label>\S+)|ret|exit)")


def main_loop(statements: list[str], labels: dict[str, int]) -> set[int]:
    """The places in the innermost loops that hold an `mma`."""
    products = {place for place, text in enumerate(statements) if re.search(r"\bmma\.", text)}
    successors = [_successors(place, text, labels) for place, text in enumerate(statements)]
    loops = [loop for loop in _loops(successors) if loop & products]
    return set().union(*(loop for loop in loops if not any(other < loop for other in loops)))


def _successors(place: int, text: str, labels: dict[str, int]) -> list[int]:
    jump = _JUMP.match(text)
    following = [place + 1] if not jump or jump["guard"] else []
    return following + ([labels[jump["label"]]] if jump and jump["label"] else [])


def _loops(successors: list[list[int]]) -> list[set[int]]:
    """A loop is its head, and all that reach a jump back to the head without passing through it."""
    predecessors, jumps_back = defaultdict(list), defaultdict(list)
    path, seen = {0: iter(successors[0])}, {0}
    while path:
        place = next(reversed(path))
        following = next(path[place], None)
        if following is None:
            del path[place]
            continue
        predecessors[following].append(place)
        if following in path:
            jumps_back[following].append(place)
        elif following not in seen:
            seen.add(following)
            path[following] = iter(successors[following])
    loops = []
    for head, unvisited in jumps_back.items():
        loop = {head}
        while unvisited:
            if (place := unvisited.pop()) not in loop:
                loop.add(place)
                unvisited += predecessors[place]
        loops.append(loop)
    return loops
