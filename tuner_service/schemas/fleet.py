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
    stale: bool = Field(description="The same device is known with a newer compiler")
    workers: int = Field(description="Live workers that take its jobs")
    queued: int
    running: int

    def to_record(self) -> Target:
        flags = tuple(self.flags)
        return Target(
            self.backend, self.arch, self.model, self.compiler, flags, self.threads, self.isa
        )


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
