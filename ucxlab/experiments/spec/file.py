"""A spec as a TOML file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

import webencodings

from ucxlab.errors import Error, naming
from ucxlab.experiments.spec.arguments import KEYS
from ucxlab.experiments.spec.values import known_keys


def read_spec(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A TOML file's keys, as arguments for `sweep()`."""
    try:
        text, _ = webencodings.decode(Path(path).read_bytes(), "utf-8", errors="strict")
        table = tomllib.loads(re.sub(r"\r+\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " "))
    except OSError as error:
        raise Error(f"Cannot read the spec {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise Error(f"{path} is not UTF-8 text. Save the spec as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Error(
            f'{path} is not valid TOML: {error}. Text needs straight quotes, as in sizes = "8..4MiB".'
        ) from None
    if not table:
        raise Error(f'{path} holds no keys. A small spec is: workloads = ["tag_latency"]')
    with naming(str(path)):
        return known_keys(table, (*KEYS, "out", "retry", "progress"))
