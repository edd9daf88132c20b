"""The column names that people use, and the fields that they stand for."""

import re
from difflib import get_close_matches

from tuner_service.errors import InputError

_SINGLE = {
    "name": "name layer layername label id testname",
    "count": "count calls occurrences repeats numcalls",
    "split_k": "splitk",
    "command": "command cmd arguments drivercommand miopendriver miopencommand miopendrivercommand",
    "direction": "direction dir pass",
    "kind": "type op optype operation operator mode layertype convtype kind",
    "transposed": "transposed transpose trans istransposed",
    "bias": "bias hasbias usebias",
    "dtype": "dtype datatype precision elementtype inputdtype indtype",
    "filter_dtype": "filterdtype weightdtype",
    "output_dtype": "outputdtype outdtype",
    "batch": "n batch batchsize bs mb minibatch",
    "in_channels": "c ci cin ic inc inch channels inchannels inchannel inputchannels inputchannel "
    "channelsin inputc",
    "out_channels": "k co cout oc outc outch filters numfilters numfilter outchannels outchannel "
    "outputchannels outputchannel channelsout outputc",
    "groups": "g group groups groupcount numgroups ngroups",
    "layout": "layout format dataformat memoryformat datalayout",
    "input_layout": "inputlayout inlayout",
    "filter_layout": "filterlayout fillayout weightlayout kernellayout",
    "output_layout": "outputlayout outlayout",
    "epilogue": "epilogue activation",
    "input_ops": "inputops",
    "filter_ops": "filterops",
    "blocks": "blocks",
}
PER_AXIS = {
    "input_size": "i in input image img ifmap inputsize insize imagesize",
    "output_size": "o out output ofmap outputsize outsize",
    "kernel_size": "k f kernel filter fil kernelsize filtersize ks ksize kernelshape",
    "stride": "s stride strides convstride",
    "dilation": "d dil dilation dilations dilationrate",
    "padding": "p pad pads padding",
    "pad_left": "padleft paddingleft leftpad padbegin padbefore",
    "pad_right": "padright paddingright rightpad padend padafter",
    "output_padding": "outputpadding outputpad outpad transoutputpad",
}
_AXES = {"D": ("d", "depth", "z"), "H": ("h", "height", "y"), "W": ("w", "width", "x")}
_SPECIAL = {
    "input_size": "size hw resolution spatial spatialsize",
    "input_size.D": "d depth",
    "input_size.H": "h height",
    "input_size.W": "w width length",
    "kernel_size.H": "r y",
    "kernel_size.W": "x",
    "stride.H": "u",
    "stride.W": "v",
    "dilation.W": "j",
    "output_size.W": "q",
    "pad_left.H": "padtop paddingtop",
    "pad_right.H": "padbottom paddingbottom",
}
# An unknown column with such a name would change the problem, so it cannot be passed over.
_TELLING = re.compile(r"strid|^pad|padding|dilat|layout|dtype|transpos|depthwise|^batchs|^groups")
_PER_GROUP = re.compile(r"(?:per[\W_]*|/\s*)g(?:roup)?(?![a-z])", re.IGNORECASE)


def _known_names() -> dict[str, str]:
    names: dict[str, str] = {}
    for field, stems in PER_AXIS.items():
        for stem in stems.split():
            names |= {
                name: f"{field}.{axis}"
                for axis, words in _AXES.items()
                for word in words
                for name in (stem + word, word + stem)
                if name != "ws"  # A workspace, in tables of results.
            }
    for field, stems in PER_AXIS.items():
        names |= {stem: field for stem in stems.split() if stem not in ("i", "o", "f", "in", "out")}
    for field, spellings in (_SPECIAL | _SINGLE).items():
        names |= dict.fromkeys(spellings.split(), field)
    return names


_NAMES = _known_names()


def _plain(cell: str) -> str:
    """`Filter width (S)` is `filterwidth`."""
    whole = re.sub(r"[\W_]", "", cell.lower())
    return whole if whole in _NAMES else re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", cell[:80].lower())


def is_composable_kernel(header: list[str]) -> bool:
    """The columns of its test data sets, or the letters of its profiler."""
    names = [_plain(cell) for cell in header]
    data_set = {"groups", "batchsize", "inchannels", "leftpadw"} <= set(names)
    if data_set and {"ndim", "testname"} & set(names):
        return True
    return ",g,n,k,c," in f",{','.join(names)}," and "wi" in names


def fields_of(header: list[str]) -> list[str | None]:
    """Each column's field, such as `batch` or `stride.H`; empty if unused, None if unknown."""
    names = [_plain(cell) for cell in header]
    meanings = _NAMES | _letters(names)
    fields = [meanings.get(name) for name in names]
    if set(fields) - {None} == {"count", "name"}:
        # As PowerShell's Group-Object has the lines that it counted.
        return ["command" if field == "name" else field for field in fields]
    grouped = is_composable_kernel(header)
    for i, cell in enumerate(header):
        if grouped or _PER_GROUP.search(cell):
            field = meanings.get(_plain(_PER_GROUP.sub("", cell)))
            if field in ("in_channels", "out_channels"):
                fields[i] = f"{field}_per_group"
            elif "ndim" in names and (field or "").startswith("output_size"):
                fields[i] = ""  # Its own loader never reads them, so they can be wrong.
    if "pad_left.H" in fields and not {"pad_left.W", "pad_right.W"} & set(fields):
        # Beside top and bottom, left and right are the two ends of the width.
        fields = [f"{f}.W" if f in ("pad_left", "pad_right") else f for f in fields]
    return fields


def _letters(names: list[str]) -> dict[str, str]:
    """Single letters mean different things to cuDNN, MIOpen and PyTorch: the others tell which."""
    others = {_NAMES.get(name, "").partition(".")[0] for name in names if len(name) > 1}
    given = set(names)
    letters = {}
    if "out_channels" in others and "kernel_size" not in others and not given & {"r", "y"}:
        letters["k"] = "kernel_size"
    if "r" in given:
        letters |= {"s": "kernel_size.W"} | ({"t": "kernel_size.D"} if "d" in given else {})
    if "y" in given:
        letters |= {"z": "kernel_size.D"}
    if "j" in given:
        letters["l"] = "dilation.H"
    if "q" in given:
        pads = "y" in given and not others & {"padding", "pad_left"}
        field = "padding" if pads else "output_size"
        letters |= {"p": f"{field}.H", "q": f"{field}.W"}
    deep = "kernel_size.D" in {(_NAMES | letters).get(name) for name in names}
    if not deep and ",d,h," not in f",{','.join(names)},":
        letters["d"] = "dilation"
    if "name" in given or "layer" in given or "layername" in given:
        letters |= {"id": "", "label": ""}
    if deep and "ih" in given:
        letters["id"] = "input_size.D"
    return letters


def check(header: list[str], fields: list[str | None]) -> None:
    seen: dict[str, str] = {}
    for cell, field in zip(header, fields, strict=True):
        if field is None:
            name = _plain(cell)
            close = get_close_matches(name, _NAMES, n=1, cutoff=0.86) if len(name) > 4 else []
            if _TELLING.search(name) or (close and _NAMES[close[0]] not in ("name", "count")):
                hint = (
                    f"; did you mean {_NAMES[close[0]].replace('.', '_').lower()}?" if close else ""
                )
                raise InputError(f"unknown column {cell.strip()!r}{hint}")
        elif field in seen and field not in ("", "name", "kind"):
            raise InputError(f"columns {seen[field]!r} and {cell.strip()!r} both give {field}")
        else:
            seen[field] = cell.strip()
    stems = {field.partition(".")[0].removesuffix("_per_group") for field in seen}
    missing = [field for field in ("in_channels", "out_channels") if field not in stems]
    if len(stems & {"input_size", "kernel_size", "output_size"}) < 2:
        missing += [field for field in ("input_size", "kernel_size") if field not in stems]
    if missing and "command" not in stems:
        raise InputError(f"the header has no column for {', '.join(missing)}")
