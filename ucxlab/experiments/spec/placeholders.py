"""The `{axis}` fields of a user's command line."""

import re
from collections.abc import Mapping

from ucxlab.errors import Error, suggest

_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")


def placeholders(command: list[str]) -> frozenset[str]:
    return frozenset(name for word in command for _, name in _PLACEHOLDER.findall(word) if name)


def fill_placeholders(command: list[str], point: Mapping[str, object]) -> list[str]:
    """`{name}` becomes the point's value and `{{name}}` becomes `{name}`. A shell's `${name}` stays."""

    def value(field: re.Match[str]) -> str:
        escaped, name = field.groups()
        if name and name not in point:
            nearest = " Did you mean 'nbytes'?" if name.lower() in ("size", "sizes") else suggest(name, point)
            raise Error(
                f"The command has {field[0]}, which is no axis of this sweep.{nearest} Choose from "
                f"{', '.join(point)}, add it to `params`, or write {{{field[0]}}} to pass it on as it is."
            )
        return escaped or str(point[name])

    return [_PLACEHOLDER.sub(value, word) for word in command]
