"""Matches the columns of each file to the stream's."""

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from tap_bigquery.errors import TapError

INFO = pa.schema(
    {
        "_sdc_file_name": pa.string(),
        "_sdc_line_number": pa.int64(),
        "_sdc_last_modified": pa.timestamp("us", "UTC"),
    }
)


def respelled(names: Collection[str], known: Iterable[str]) -> list[str]:
    """`names` as `known` spells them, whatever their case. A file that has both `a` and `A` keeps both."""
    known, own = dict.fromkeys(known), set(names)
    free = {name.strip().casefold(): name for name in reversed(known) if name not in own}
    return [name if name in known else free.pop(name.strip().casefold(), name) for name in names]


def refuse_own_info(names: Collection[str]) -> None:
    if taken := [name for name in INFO.names if name in names]:
        raise TapError(f"The files have a column {taken[0]} of their own. Set additional_info to false.")


class Wanted:
    """The selected `fields`, out of all the `known` names."""

    def __init__(self, fields: pa.Schema, known: Sequence[str], *, adds_info: bool) -> None:
        self._adds_info = adds_info
        self.fields = {field.name: field for field in fields if not (adds_info and field.name in INFO.names)}
        self._known = dict.fromkeys(known)
        self._last: tuple[tuple[str, ...], dict[str, pa.Field]] = (), {}
        self.unknown: dict[str, None] = {}

    def match(self, names: Collection[str]) -> dict[str, pa.Field]:
        """The field that each of `names` fills, if one is selected."""
        if self._adds_info:
            refuse_own_info(names)
        spelled = respelled(names, self._known)
        self.unknown |= {name: None for name in spelled if name not in self._known}
        return {
            own: self.fields[name] for own, name in zip(names, spelled, strict=True) if name in self.fields
        }

    def match_file(self, file_name: str, names: tuple[str, ...]) -> dict[str, pa.Field]:
        if names != self._last[0]:
            if names and not any(name in self._known for name in respelled(names, self._known)):
                raise TapError(
                    f"{file_name} has none of the catalog's columns. Check that it has a header and belongs "
                    "here. Then run discovery again, or leave it out with file_regex."
                )
            self._last = names, self.match(names)
        return self._last[1]
