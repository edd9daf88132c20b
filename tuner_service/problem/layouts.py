"""Layouts: strings with one letter per axis, outermost first."""

from .errors import ProblemError


def spatial_axes(rank: int) -> str:
    return "DHW"[3 - rank :]


def channel_axis(layout: str) -> str:
    """The axis that counts the channels of all groups when the layout has no G."""
    return "O" if "O" in layout else "C"


def with_group(layout: str) -> str:
    """The same memory, with the group axis written out."""
    channel = channel_axis(layout)
    return layout if "G" in layout else layout.replace(channel, "G" + channel)


def plain(layout: str, groups: int) -> str:
    """The same memory, without a G that places nothing apart."""
    if groups == 1 or "G" + channel_axis(layout) in layout:
        return layout.replace("G", "")
    return layout


def check(field: str, layout: str, axes: str) -> None:
    if sorted(layout.replace("G", "", 1)) != sorted(axes):
        raise ProblemError(
            field,
            f"unknown layout {layout[:20]!r}: a {len(axes) - 2}-D problem needs each of "
            f"{', '.join(axes)} once, in any order, and may add G",
        )
