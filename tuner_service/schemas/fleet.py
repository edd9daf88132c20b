"""Targets and their workers."""

from datetime import datetime

from pydantic import Field

from tuner_service.records import Backend, Target

from .base import Answer


class TargetView(Answer):
    id: str
    backend: Backend
    arch: str
    model: str
    compiler: str
    flags: list[str]
    threads: int | None = None
    isa: str = ""
    caches: list[int] = Field(default=[], description="A CPU core's L1 and L2 in bytes, if known")
    stale: bool = Field(description="Its device is known with a newer compiler or baseline flags")
    workers: int = Field(description="Live workers that take its jobs")
    queued: int
    running: int
    generator: int = Field(default=0, description="The version of its back end's kernels")
    winners: int = Field(default=0, description="Current ones")
    outdated_winners: int = Field(default=0, description="Of those, found by an older generator")
    unsettled_winners: int = Field(default=0, description="Of those, from an undecided race")

    def to_record(self) -> Target:
        device = self.backend, self.arch, self.model, self.compiler, tuple(self.flags)
        return Target(*device, self.threads, self.isa, tuple(self.caches))


class WorkerView(Answer):
    id: str
    target: str
    device: str
    host: str
    pid: int
    local: bool = Field(description="A command such as `tuner tune`, which runs only its own jobs")
    alive: bool
    job: str | None = Field(description="The job that it is running")
    started_at: datetime
    seen_at: datetime
