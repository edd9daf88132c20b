"""Builds a `compilation_info` with IREE's bindings, and reads one back."""

import json
import re
from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import iree_codegen, iree_gpu

from tuner_service.compiler.dispatches import Dispatch
from tuner_service.records import Knobs

from .gemm import Gemm
from .hardware import Gpu

PROMOTED = {"both": [0, 1], "lhs": [0], "rhs": [1], "none": []}
"""The operands that go through shared memory, by the value of the knob `promote`."""
_OPTIONS = "gpu_pipeline_options"


class Builder:
    def __init__(self, context: Any, gpu: Gpu) -> None:
        self.context, self._gpu = context, gpu
        self._i64 = ir.IntegerType.get_signless(64, context)
        # Points share most of their parts, and a call into the bindings is slow.
        self._arrays: dict[tuple[int, ...], Any] = {}
        self._translations: dict[tuple[object, ...], Any] = {}

    def integers(self, values: Sequence[int]) -> Any:
        if (key := tuple(values)) not in self._arrays:
            items = [ir.IntegerAttr.get(self._i64, value) for value in values]
            self._arrays[key] = ir.ArrayAttr.get(items, self.context)
        return self._arrays[key]

    def info(self, knobs: Knobs, lowering: dict[str, Any], igemm: bool) -> Any:
        """`lowering` holds attributes and lists of numbers."""
        if promoted := PROMOTED[str(knobs["promote"])]:
            lowering = lowering | {"promote_operands": promoted}
        fields = {k: self.integers(v) if isinstance(v, list) else v for k, v in lowering.items()}
        config = iree_gpu.LoweringConfigAttr.get(
            ir.DictAttr.get(fields, self.context), self.context
        )
        options = (knobs.get(name, 0) for name in ("prefetch_stages", "waves_per_eu"))
        key = (knobs["pipeline"], knobs["threads"], igemm, knobs.get("pad_shared", 1), *options)
        if key not in self._translations:
            self._translations[key] = self._translation(*key)
        return iree_codegen.CompilationInfoAttr.get(config, self._translations[key], self.context)

    def _translation(self, *key: Any) -> Any:
        pipeline, threads, igemm, pad_shared, stages, waves = key
        with self.context:
            options = iree_gpu.PipelineOptionsAttr.get(stages, not pad_shared, igemm)
            settings = {_OPTIONS: options}
            if waves:
                limit = {"amdgpu-waves-per-eu": ir.StringAttr.get(str(waves))}
                settings["llvm_func_attrs"] = ir.DictAttr.get(limit)
            return iree_codegen.TranslationInfoAttr.get(
                iree_gpu.PipelineAttr.get(iree_gpu.LoweringPipeline[pipeline]),
                workgroup_size=[threads, 1, 1],
                subgroup_size=self._gpu.subgroup_size,
                configuration=ir.DictAttr.get(settings),
            )


class Reader:
    """Reads each part once. What it remembers keeps a context alive, so it is not shared."""

    def __init__(self) -> None:
        self._launch, self._intrinsic = cache(_launch), cache(_intrinsic)
        self._numbers = cache(_numbers)

    def config(self, info: Any, gemm: Gemm) -> dict[str, Any]:
        """`gemm` names the M and N loops of the config."""
        (pipeline, threads), lowering = self._launch(info.translation_info), info.lowering_config
        config: dict[str, Any] = {
            "pipeline": pipeline,
            **dict.fromkeys(("workgroup", "reduction", "subgroup"), []),  # noqa: RUF024
            **dict.fromkeys(("subgroup_m_count", "subgroup_n_count", "mma_kind")),
            "workgroup_size": list(threads),
        }
        if not isinstance(lowering, iree_gpu.LoweringConfigAttr):
            return config | _levels(lowering)
        fields = lowering.attributes
        config |= {
            "workgroup": lowering.workgroup_tile_sizes,
            "reduction": lowering.reduction_tile_sizes,
        }
        for name in ("subgroup", "thread", "padding", "padding_conv", "promote_operands"):
            if name in fields:
                config[name] = list(self._numbers(fields[name]))
        if (mma := lowering.mma_kind) is not None:
            config["mma_kind"], shape = self._intrinsic(mma)
            counts = lowering.subgroup_basis[0]
            for side, loops, unit in zip("mn", (gemm.m, gemm.n), shape, strict=False):
                config[f"subgroup_{side}_count"] = (
                    _over(counts, loops)
                    if counts
                    else _over(config["workgroup"], loops)
                    // (_over(config["subgroup"], loops) * unit)
                )
        return config


def default_info(dispatch: Dispatch) -> Any:
    parts = dispatch.default_lowering, dispatch.default_translation
    return iree_codegen.CompilationInfoAttr.get(*parts, dispatch.module.context)


def uses_im2col(dispatch: Dispatch) -> bool:
    """By default."""
    settings = iree_codegen.TranslationInfoAttr(dispatch.default_translation).configuration
    if settings is None or _OPTIONS not in settings:
        return False
    return bool(iree_gpu.PipelineOptionsAttr(settings[_OPTIONS]).use_igemm_convolution)


def _launch(attribute: Any) -> tuple[str, tuple[int, ...]]:
    translation = iree_codegen.TranslationInfoAttr(attribute)
    return _inside(translation.pass_pipeline), tuple(translation.workgroup_size)


def _intrinsic(mma: Any) -> tuple[str, tuple[int, ...]]:
    return _inside(mma), tuple(mma.mnk_shape)


def _numbers(array: Any) -> tuple[int, ...]:
    return tuple(item.value for item in array)


def _over(values: Sequence[int], loops: Sequence[int]) -> int:
    return prod(values[loop] for loop in loops)


def _inside(attribute: Any) -> str:
    return str(attribute).partition("<")[2].removesuffix(">")


def _levels(lowering: Any) -> dict[str, Any]:
    """IREE's older config has no bindings, but its text is a list of lists."""
    levels = re.findall(r"\[([\d, ]*)\]", str(lowering))
    names = "workgroup", "thread", "reduction"
    return {name: json.loads(f"[{text}]") for name, text in zip(names, levels, strict=False)}
