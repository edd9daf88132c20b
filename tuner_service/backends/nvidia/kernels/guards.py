"""An operand's bounds as fields of a word, so that one addition and one test check them all.

A field is the sum of a part that a thread fixes once and a part that moves with the reduction.
Its top bit is set outside the bound.
"""

from dataclasses import dataclass

from tuner_service.problem.sizes import is_natural

from .indexing import ONE, Form, Place, Sizes, View, combined, extremes, value
from .ptx import Number, Ptx


@dataclass(frozen=True)
class _Field:
    margin: Form
    """Negative outside."""
    least: int
    most: int
    """The range of what the reduction adds to the margin."""
    shift: int

    @property
    def top(self) -> int:
        return 1 << (self.most - self.least).bit_length()


@dataclass(frozen=True)
class Guard:
    fields: tuple[_Field, ...]

    @property
    def mask(self) -> int:
        return sum(each.top << each.shift for each in self.fields)

    @property
    def moving(self) -> Form:
        return combined(*((each.margin, -1 << each.shift) for each in self.fields))

    def fixed(self, ptx: Ptx, place: Place) -> Number:
        """A margin beyond the reduction's range is clamped to fit its field."""
        word: Number = 0
        for each in self.fields:
            margin = ptx.number("min.s32", value(each.margin, place), -each.least)
            margin = ptx.number("max.s32", margin, -each.most - 1)
            word += (margin * -1 + (each.top - 1)) * (1 << each.shift)
        return word


def guards(view: View, loops: Sizes, summed: Sizes) -> list[Guard]:
    words: list[Guard] = []
    for form, size in view.bounds:
        for margin in (form, combined((form, -1), ({ONE: size - 1}, 1))):
            if is_natural(extremes(margin, loops)[0]):
                continue
            reach = extremes({name: margin.get(name, 0) for name in summed}, loops)
            field = _Field(margin, *reach, words[-1].mask.bit_length() if words else 0)
            if words and field.top << field.shift < 2**32:
                words[-1] = Guard((*words[-1].fields, field))
            else:
                words.append(Guard((_Field(margin, *reach, 0),)))
    return words
