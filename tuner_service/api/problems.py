"""Routes that store nothing: reading a file, and listing candidates."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, UploadFile
from pydantic import ConfigDict, Field

from tuner_service import importers
from tuner_service.backends import isolated
from tuner_service.build.listing import read_model
from tuner_service.build.model import kind_by_content
from tuner_service.importers.sizes import parse_dims
from tuner_service.jobs.reading import read_problems
from tuner_service.records import Knobs
from tuner_service.schemas.base import Answer, Page
from tuner_service.schemas.errors import Unavailable
from tuner_service.schemas.jobs import ModelLayers
from tuner_service.schemas.requests import BatchRequest, CandidatesRequest
from tuner_service.text import BadLine

from .body_size import MAX_FILE, MIB

router = APIRouter(prefix="/v1", tags=["problems"])
_compilers = threading.Semaphore(2)
_reader = threading.Lock()  # One upload in memory at a time.


class ReadProblem(Answer):
    """As a batch takes it in `problems`."""

    key: str
    count: int
    problem: dict[str, Any]
    split_k: int | None


class ReadFile(Answer):
    problems: list[ReadProblem]
    models: list[ModelLayers]
    errors: list[BadLine]
    warnings: list[BadLine]


class CandidateView(Answer):
    """The config of the main root op. A back end may add fields."""

    model_config = ConfigDict(extra="allow")

    pipeline: str
    workgroup: list[int] | None = None
    reduction: list[int] | None = None
    subgroup: list[int] | None = None
    subgroup_m_count: int | None = None
    subgroup_n_count: int | None = None
    mma_kind: str | None = Field(None, examples=["MFMA_F32_16x16x16_F16"])
    workgroup_size: list[int] | None = None
    knobs: Knobs


@router.post("/problems")
def read_file(
    file: UploadFile,
    dim: Annotated[list[str] | None, Form(description="A dynamic size: batch=1,4,8")] = None,
) -> ReadFile:
    """Reads a file of any format, with each bad line. A model gives `tuner tune`'s layers."""
    dims, origin = parse_dims(filter(None, dim or ())), (file.filename or "file")[:200]
    head = file.file.read(65_536)
    file.file.seek(0)
    if kind_by_content(head, PurePath(origin).suffix.lower()):
        with _compiler():
            reading, models = read_model(file.file, origin, dims)
    elif (file.size or 0) > MAX_FILE:
        raise HTTPException(413, f"file: only a model may be larger than {MAX_FILE // MIB} MiB")
    else:
        with _reader:
            reading, models = importers.read_upload(file.file.read(), origin, dims), []
    return ReadFile(
        problems=[
            ReadProblem(
                key=item.conv.key,
                count=item.count,
                problem=item.conv.to_json(),
                split_k=item.split_k,
            )
            for item in reading.items
        ],
        models=models,
        errors=reading.errors,
        warnings=reading.warnings,
    )


def read_model_text(request: BatchRequest) -> importers.Reading | None:
    """None unless the batch's text is MLIR, which is then added to its `models`."""
    data = (request.text or "").encode(errors="replace")
    if kind_by_content(data) != "mlir":
        return None
    with _compiler():
        reading, models = read_model(io.BytesIO(data), "text", {})
    request.models += models
    return reading


@contextmanager
def _compiler() -> Iterator[None]:
    if not _compilers.acquire(timeout=30):
        raise Unavailable("the compiler is busy with other requests")
    try:
        yield
    finally:
        _compilers.release()


@router.post("/candidates")
def list_candidates(request: CandidatesRequest) -> Page[CandidateView]:
    """The most promising first. It needs no device."""
    (conv,) = read_problems([request.problem])
    with _compiler():
        found = isolated.candidates(conv, request.target, request.limit)
    return Page[CandidateView](items=[CandidateView(**c.config, knobs=c.knobs) for c in found])
