"""One row of a spreadsheet as a problem."""

import re
from typing import Any

from tuner_service.errors import InputError
from tuner_service.problem.layouts import spatial_axes
from tuner_service.problem.parse import parse_problem

from .. import geometry
from ..geometry import Fields
from ..reading import Item, counted
from . import cells
from .columns import PER_AXIS

_NUMBERS = ("batch", "in_channels", "out_channels", "groups", "count", "split_k")
_DEFAULTS = {"stride": 1, "dilation": 1, "pad_left": 0, "pad_right": 0, "output_padding": 0}
_ORDINARY = re.compile(r"(nn)?conv(olution)?([123]d)?|train(ing)?|inference")
OTHER_LAYER = re.compile(
    r"^(?!.*conv).*(?:pool|norm|^bn|relu|linear|dense|^fc|gemm|matmul|softmax|dropout|^add|concat)"
)
_TRANSPOSED = re.compile(r"(nn)?(conv([123]d)?)?(trans(posed?)?|deconv)(conv)?(olution)?([123]d)?")


def value_of(field: str, text: str, delimiter: str) -> Fields:
    """What one filled cell says."""
    if text == cells.UNCOMPUTED:
        raise InputError("its formula has no saved value: open the workbook in Excel, and save it")
    word = cells.word(text)
    if field == "kind":
        return _kind(text)
    if field == "padding" and word in ("same", "valid"):
        return {"same": True} if word == "same" else {"padding": 0}
    value: Any = text
    if field.removesuffix("_per_group") in _NUMBERS or "." in field:
        value = cells.whole(text, delimiter)
    elif field in PER_AXIS:
        value = cells.wholes(text, delimiter)
    elif field in ("transposed", "bias"):
        value = cells.truth(text)
    elif field in ("epilogue", "input_ops", "filter_ops", "blocks"):
        value = cells.listed(text)
    elif field.endswith("dtype"):
        value = cells.DTYPES.get(word, text)
    elif field == "direction":
        value = cells.DIRECTIONS.get(word, text)
    elif field.endswith("layout"):
        value = word.upper()
    return {field: value}


def _kind(text: str) -> Fields:
    """A column such as `type` or `mode` can hold an operation, a direction or an element type."""
    word = cells.word(text)
    if word in cells.DTYPES:
        return {"dtype": cells.DTYPES[word]}
    if word in cells.DIRECTIONS:
        return {"direction": cells.DIRECTIONS[word]}
    if _TRANSPOSED.fullmatch(word):
        return {"transposed": True}
    if match := _ORDINARY.fullmatch(word):
        return {"rank": int(match[3][0])} if match[3] else {}
    raise InputError(f"unsupported operation or type {text!r}")


def item(row: Fields, columns: set[str | None]) -> Item:
    rank = _rank(row, columns)
    fields = {name: value for name, value in row.items() if "." not in name}
    fields.pop("rank", None)
    for name in "in_channels", "out_channels":
        if (each := fields.pop(f"{name}_per_group", None)) is not None:
            total = each * fields.get("groups", 1)
            if fields.setdefault(name, total) != total:
                raise InputError(f"{name}: is {fields[name]}, but its groups have {total}")
    for name in PER_AXIS:
        if (values := _per_axis(row, name, rank)) is not None:
            fields[name] = values
    count, split_k = fields.pop("count", None), fields.pop("split_k", None)
    if fields.pop("bias", False) and fields.get("direction", "fwd") == "fwd":
        steps = fields.get("epilogue", [])
        fields["epilogue"] = steps if "bias" in steps else ["bias", *steps]
    return counted(parse_problem(_geometry(_layouts(fields, rank), rank)), count, split_k)


def _rank(row: Fields, columns: set[str | None]) -> int:
    for name in PER_AXIS:
        if isinstance(row.get(name), list):
            return len(row[name])
    if "input_size.D" in row or "kernel_size.D" in row:
        return 3
    if "input_size.W" in row and "input_size.H" not in row and "kernel_size.H" not in row:
        return 1 if "kernel_size.W" in row or "input_size.H" not in columns else 2
    layout = row.get("layout") or row.get("input_layout") or ""
    rank: int = row.get("rank", sum(axis in layout for axis in "DHW") or 2)
    return rank


def _per_axis(row: Fields, name: str, rank: int) -> list[int] | None:
    given = {axis: row[f"{name}.{axis}"] for axis in "DHW" if f"{name}.{axis}" in row}
    if name in row:
        if given:
            raise InputError(f"{name}: is given both whole and by axis")
        return list(row[name]) if isinstance(row[name], list) else [row[name]] * rank
    if not given:
        return None
    default = 0 if name == "padding" else _DEFAULTS.get(name)
    values = []
    for axis in spatial_axes(rank):
        if (value := given.get(axis, default)) is None:
            raise InputError(f"{name}: has no value for axis {axis}")
        values.append(value)
    return values


def _layouts(fields: Fields, rank: int) -> Fields:
    axes = spatial_axes(rank)
    if layout := fields.pop("layout", None):
        named = {"CHANNELSLAST": f"N{axes}C", "CHANNELSFIRST": f"NC{axes}"}
        layout = named.get(layout, layout)
        shared = {"input_layout": layout, "output_layout": layout, "filter_layout": layout}
        fields = shared | fields
    if "filter_layout" in fields:
        # As MIOpen (NHWC), cuDNN (KRSC) and Composable Kernel (KYXC) write a filter's axes.
        fields["filter_layout"] = fields["filter_layout"].translate(
            str.maketrans("NKCTRSZYX", "OOIDHWDHW")
        )
    return fields


def _geometry(fields: Fields, rank: int) -> Fields:
    same, transposed = fields.pop("same", False), fields.pop("transposed", False)
    extra = fields.pop("output_padding", [0] * rank)
    if any(extra) and not transposed:
        raise InputError("output_padding: only a transposed convolution has one")
    if not (same or transposed):
        return fields
    if not {"input_size", "kernel_size"} <= fields.keys():
        raise InputError("input_size and kernel_size: are required for this padding or operation")
    padding = fields.pop("padding", [0] * rank)
    fields = {"stride": [1] * rank, "dilation": [1] * rank} | fields
    fields = {"pad_left": padding, "pad_right": padding} | fields
    if not transposed:
        return fields | geometry.split_padding(geometry.same_padding(fields), extra_right=True)
    if same:
        size = geometry.same_transposed_size(fields)
        fields |= geometry.padding_for(fields, extra, size, extra_right=True)
    else:
        size = geometry.transposed_size(fields, extra)
    if fields.get("output_size", size) != size:
        raise InputError(
            f"output_size: is {fields['output_size']}, but the other sizes give {size}"
        )
    return geometry.undone(fields, size)
