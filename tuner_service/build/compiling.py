"""`compile_model`: plan, choose kernels, build, verify, profile and write."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path
from textwrap import indent

from tuner_service.files import write_atomically
from tuner_service.graph.unsupported import Unsupported
from tuner_service.importers.reading import printable
from tuner_service.importers.sizes import Dims
from tuner_service.listener import Listener, OnMessage
from tuner_service.records.options import Accept, Precision
from tuner_service.runtime.package import SUFFIX

from .flags import UserFlags
from .model import Model, kind_of, open_model
from .options import BuildOptions, named_file, read_input
from .outputs import check_output
from .report import Compiled, Refused

_NAMES_IN_DUMPS = "--mlir-print-debuginfo"


def compile_model(
    model: str | PathLike[str],
    output: str | PathLike[str] | None = None,
    *,
    device: str | None = None,
    target: str | None = None,
    threads: int | None = None,
    accept: Accept = "exact",
    precision: Precision | None = None,
    strict: bool = False,
    verify: bool = False,
    profile: bool = False,
    inputs: Sequence[str | PathLike[str]] = (),
    parameters: Sequence[str] = (),
    tolerance: float | None = None,
    winograd: bool = True,
    flags: Sequence[str] = (),
    dims: Dims | None = None,
    on_message: OnMessage | None = None,
) -> Compiled:
    """What `tuner compile` does. Without `output` the module is only in the result."""
    options = BuildOptions(
        device=device,
        target=target,
        threads=threads,
        accept=accept,
        winograd=winograd,
        flags=UserFlags.parse([*flags, *[_NAMES_IN_DUMPS] * profile]),
        verify=verify,
        profile=profile,
        inputs=list(map(read_input, inputs)),
        parameters=list(map(named_file, map(str, parameters))),
        tolerance=tolerance,
        package=Path(output or "").suffix.lower() == SUFFIX,
    )
    path, listener = Path(output) if output else None, Listener(on_message)
    check_output(path, [model, *inputs, *(file for _, file in options.parameters)], flags)
    with open_model(
        Path(model), dims or {}, weights=True, listener=listener, precision=precision
    ) as opened:
        try:
            result = _build(opened, options)
        except Unsupported as error:
            if not options.package:
                error.advice = (
                    f". With -o {(path or Path(model)).stem}{SUFFIX} it builds a package, "
                    "in which ONNX Runtime runs such nodes"
                )
            raise
    _say_what_lacks_winners(result, accept, listener)
    _refuse_if_failed(result, strict, f"{path or 'the module'} was not written")
    if path:
        write_atomically(path, result.module)
    if result.comparisons:
        from .results import store_result

        store_result(Path(model), result, listener)
    return result


def _build(model: Model, options: BuildOptions) -> Compiled:
    if options.package:
        from .packages.packaging import compile_package

        return compile_package(model, options)
    listener = model.listener
    # A child plans while the slow imports load and ONNX Runtime runs.
    with ThreadPoolExecutor(1) as pool:
        planning = pool.submit(lambda: model.plan)
        try:
            from .building import choose_target
            from .modules import compile_module
            from .verifying.comparing import onnx_runtimes_outputs

            target, device = choose_target(options, listener)
            against_onnx = options.verify and kind_of(model.path) == "onnx"
            expected = onnx_runtimes_outputs(model, options.inputs) if against_onnx else None
        finally:
            planning.result()
    return compile_module(model, options, target, device, expected)


def _say_what_lacks_winners(result: Compiled, accept: Accept, listener: Listener) -> None:
    if count := result.without_winner:
        listener.warn(f"{count} convolutions run without a winner for {result.target.id}")
    if accept != "predicted" and any(x.status == "no_winner" for x in result.layers):
        listener.note(
            "`tuner tune` finds winners; --accept predicted builds fast code without them"
        )


def _refuse_if_failed(result: Compiled, strict: bool, unwritten: str) -> None:
    if strict and result.without_winner:
        raise Refused(f"--strict: {unwritten}", result)
    for each in (each for each in result.comparisons if each.failed):
        raise Refused(
            f"--verify: the outputs differ from those of {each.reference}, so {unwritten}\n"
            + indent(f"in {printable(each.function)}, {each.departure}", "  ")
            + "\n  --input FILE.npy runs it on other data, and --tolerance X sets another limit",
            result,
        )
