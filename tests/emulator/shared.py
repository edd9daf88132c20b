"""Shared memory. Running all threads in step would hide a missing barrier or wait, so it checks."""

import numpy as np

from .errors import Fault
from .memory import PrivateMemory, gather, scatter

NOBODY, SEVERAL = 0, 255


class Touches:
    """Which warp has touched each byte since the last barrier."""

    def __init__(self, size: int) -> None:
        self.warps = np.zeros(size, np.uint8)
        self.any = False
        # Marked only when someone asks. Between most barriers, nobody does.
        self._unmarked = []

    def add(self, at: np.ndarray, size: int, warps: np.ndarray) -> None:
        self.any = True
        self._unmarked.append((at, size, warps))
        if len(self._unmarked) > 256:
            self._mark()

    def by_others(self, at: np.ndarray, size: int, warps: np.ndarray) -> np.ndarray:
        self._mark()
        seen = gather(self.warps, at, size)
        return (seen != NOBODY) & (seen != warps)

    def clear(self) -> None:
        if self.any:
            self.warps[:] = NOBODY
        self.any, self._unmarked = False, []

    def _mark(self) -> None:
        for at, size, warps in self._unmarked:
            seen = gather(self.warps, at, size)
            marks = np.where((seen == NOBODY) | (seen == warps), warps, np.uint8(SEVERAL))
            scatter(self.warps, at, marks)
            if (lost := gather(self.warps, at, size) != marks).any():
                self.warps[(at[:, None] + np.arange(size))[lost]] = SEVERAL
        self._unmarked = []


class AsyncCopies:
    """Copies into shared memory that each thread commits in groups, and later waits for.

    The bytes are written at once, but each word is marked with who may touch it: nobody while it is
    in flight, the copying thread after its wait, and everybody after the next barrier.
    """

    EVERYBODY, IN_FLIGHT, FIRST_WARP = 0, 0xFFFF, 2048

    def __init__(self, size: int, thread_ids: np.ndarray, lanes: int) -> None:
        self.marks = np.zeros(size // 4, np.uint16)
        self.thread_marks = (thread_ids + 1).astype(np.uint16)
        self.warp_marks = (thread_ids // lanes + self.FIRST_WARP).astype(np.uint16)
        self.committed = np.zeros(len(thread_ids), np.int64)
        self.in_flight, self.landed = [], []

    def start(self, at: np.ndarray, size: int, who) -> None:
        words = (at >> 2)[:, None] + np.arange(-(-size // 4))
        threads = np.arange(len(self.committed))[who]
        self.marks[words] = self.IN_FLIGHT
        self.in_flight.append((words, threads, self.committed[threads]))

    def commit(self, who) -> None:
        self.committed[who] += 1

    def wait(self, waiting: np.ndarray, groups_left: int) -> None:
        copies, self.in_flight = self.in_flight, []
        for words, threads, groups in copies:
            done = waiting[threads] & (groups < self.committed[threads] - groups_left)
            if done.any():
                self.marks[words[done]] = self.thread_marks[threads[done], None]
                self.landed.append((words[done], threads[done]))
            if not done.all():
                self.in_flight.append((words[~done], threads[~done], groups[~done]))

    def warp_barrier(self, arriving: np.ndarray) -> None:
        for words, threads in self.landed:
            marks = self.marks[words]
            widened = arriving[threads, None] & (marks == self.thread_marks[threads, None])
            self.marks[words] = np.where(widened, self.warp_marks[threads, None], marks)

    def barrier(self) -> None:
        if self.landed:
            self.marks[self.marks != self.IN_FLIGHT] = self.EVERYBODY
        self.landed = []

    def check(self, at: np.ndarray, size: int, who, what: str, among=True) -> None:
        if not (self.in_flight or self.landed):
            return
        marks = gather(self.marks, at >> 2 << 1, 2 * -(-size // 4)).view(np.uint16)
        if not marks.any():
            return
        own = (marks == self.thread_marks[who, None]) | (marks == self.warp_marks[who, None])
        early = marks[(marks != self.EVERYBODY) & ~own & among]
        if (early == self.IN_FLIGHT).any():
            raise Fault(f"race: shared memory {what} before the wait for the copy into it")
        if len(early):
            raise Fault(f"race: another thread's copy {what} with no barrier after its wait")


class SharedMemory(PrivateMemory):
    """For `count` workgroups of `threads` threads, in warps of `lanes`."""

    name = "shared"

    def __init__(self, size: int, count: int, threads: int, lanes: int) -> None:
        workgroups, thread_ids = np.divmod(np.arange(count * threads), threads)
        super().__init__(size, workgroups)
        self.warps = (thread_ids // lanes + 1).astype(np.uint8)[:, None]
        self.can_race = threads > lanes
        self.reads, self.writes = Touches(len(self.data)), Touches(len(self.data))
        self.copies = AsyncCopies(len(self.data), thread_ids, lanes)

    def barrier(self) -> None:
        self.reads.clear()
        self.writes.clear()
        self.copies.barrier()

    def load(self, addresses, size, who):
        at, warps = self.locate(addresses, size, who), self.warps[who]
        self.copies.check(at, size, who, "read")
        if self.writes.any and (foreign := self.writes.by_others(at, size, warps)).any():
            # Where several warps wrote a byte they wrote the same, and the reader may be one.
            foreign &= gather(self.writes.warps, at, size) != SEVERAL
            _refuse(foreign, addresses, "read after another warp's write")
        if self.can_race:
            self.reads.add(at, size, warps)
        return gather(self.data, at, size)

    def store(self, addresses, rows, who):
        at = self._write(addresses, rows, who)
        if self.can_race:
            self.writes.add(at, rows.shape[1], self.warps[who])

    def start_copy(self, addresses, rows, who) -> None:
        self.copies.start(self._write(addresses, rows, who), rows.shape[1], who)

    def _write(self, addresses, rows, who) -> np.ndarray:
        """Writing the value that is there already harms nobody."""
        size = rows.shape[1]
        at, warps = self.locate(addresses, size, who), self.warps[who]
        changed = gather(self.data, at, size) != rows
        if self.copies.in_flight or self.copies.landed:
            self.copies.check(at, size, who, "written", among=changed.any(1, keepdims=True))
        for touches, what in ((self.reads, "read"), (self.writes, "write")):
            if touches.any:
                foreign = changed & touches.by_others(at, size, warps)
                _refuse(foreign, addresses, f"written after another warp's {what}")
        scatter(self.data, at, rows)
        _refuse(gather(self.data, at, size) != rows, addresses, "given two values at once")
        return at


def _refuse(racing: np.ndarray, addresses: np.ndarray, what: str) -> None:
    if racing.any():
        address = addresses[racing.any(1).argmax()]
        raise Fault(f"race: shared byte {address} {what}, with no barrier between")
