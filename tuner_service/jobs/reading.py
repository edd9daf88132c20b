"""From a request's problems and text to what the store takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tuner_service import importers
from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Options
from tuner_service.records.options import MAX_BUDGET_S
from tuner_service.schemas.errors import BadInput
from tuner_service.schemas.requests import MAX_PROBLEMS, BatchItem, BatchRequest, Search, validated
from tuner_service.search import strategy_named
from tuner_service.store.admission import JobRequest, merged
from tuner_service.text import BadLine


@dataclass
class Read:
    asks: list[JobRequest] = field(default_factory=list)
    skipped: list[BadLine] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)
    """Of the batch's row."""


def read_problems(problems: Sequence[Any]) -> list[Conv]:
    convs, bad = [], []
    for index, data in enumerate(problems):
        try:
            convs.append(_conv(_item(data).problem if _is_item(data) else data))
        except InputError as error:
            bad.append(_bad_problem(index, error))
    if bad:
        raise BadInput(bad)
    return convs


def read_batch(request: BatchRequest, text: importers.Reading | None = None) -> Read:
    if request.problems is None and request.text is None:
        raise InputError("problems: give `problems` or `text`")
    _check(request, request)
    read = Read()
    for index, data in enumerate(request.problems or ()):
        try:
            read.asks.append(_ask(_item(data), request))
        except InputError as error:
            read.skipped.append(_bad_problem(index, error))
    if request.text is not None:
        _add_text(text or importers.read_text(request.text, "text"), request, read)
    if read.skipped and not (request.skip_invalid and read.asks):
        raise BadInput(read.skipped)
    read.asks = merged(read.asks)
    if request.split_k and all(ask.conv.direction != "wgrad" for ask in read.asks):
        raise InputError("split_k: applies to wgrad problems, and there is none")
    if not 0 < len(read.asks) <= MAX_PROBLEMS:
        raise InputError(f"problems: a batch takes 1 to {MAX_PROBLEMS}, not {len(read.asks)}")
    if request.total_budget_s:
        # A job's own budget then says what it may be taken to have had.
        each_s = min(request.total_budget_s / len(read.asks), MAX_BUDGET_S)
        read.asks = [replace(a, options=replace(a.options, budget_s=each_s)) for a in read.asks]
    read.columns = request.model_dump(include={"name", "total_budget_s", "models"})
    read.columns["left_out"] = request.left_out + len(read.skipped)
    return read


def _is_item(data: Any) -> bool:
    return isinstance(data, dict) and "problem" in data


def _item(data: Any) -> BatchItem:
    return validated(BatchItem, **(data if _is_item(data) else {"problem": data}))


def _add_text(reading: importers.Reading, request: BatchRequest, read: Read) -> None:
    read.skipped += reading.errors
    read.warnings += map(str, reading.warnings)
    for item in reading.items:
        split_k = None if request.split_k else item.split_k
        fields = {"problem": item.conv, "count": item.count, "split_k": split_k}
        read.asks.append(_ask(validated(BatchItem, **fields), request))


def _ask(item: BatchItem, request: BatchRequest) -> JobRequest:
    conv = _conv(item.problem)
    _check(item, request)
    given = {
        name: value
        for search in (request, item)
        for name in Search.model_fields
        if (value := getattr(search, name)) is not None
    }
    if conv.direction != "wgrad":
        given.pop("split_k", None)  # So that one pin can go with a whole training log.
    retune = False if request.retune is None and "budget_s" not in given else request.retune
    return JobRequest(conv, Options(**given), item.count, retune)


def _check(search: Search, request: BatchRequest) -> None:
    if search.strategy is not None:
        strategy_named(search.strategy)
    if search.budget_s and request.total_budget_s:
        raise InputError("budget_s: give either that or `total_budget_s`")


def _conv(data: Any) -> Conv:
    return data if isinstance(data, Conv) else parse_problem(data)


def _bad_problem(index: int, error: InputError) -> BadLine:
    return BadLine(origin=f"problems[{index}]", line=None, cause=str(error))
