"""`dataset.json`: what an exported folder holds, and where it came from."""

import json
from pathlib import Path
from typing import Any

from ucxlab.errors import Error

NAME, CARD = "dataset.json", "README.md"
FORMAT, VERSION = "ucxlab-dataset", 1

Manifest = dict[str, Any]


def is_dataset(path: Path) -> bool:
    return (path / NAME).is_file()


def write(path: Path, manifest: Manifest) -> None:
    (path / NAME).write_text(json.dumps(manifest, indent=1) + "\n")


def read(path: Path) -> Manifest:
    try:
        manifest = json.loads((path / NAME).read_bytes())
        if manifest["format"] != FORMAT:
            raise Error(f"{path / NAME} is another program's. Give a folder that `ucxlab export` wrote.")
        if manifest["version"] > VERSION:
            raise Error(
                f"{path} has format version {manifest['version']}, newer than {VERSION}. Upgrade ucxlab."
            )
        if manifest["kind"] not in ("trace", "sweep") or manifest["storage"] not in ("parquet", "csv"):
            raise ValueError("unknown kind or storage")
        if manifest["kind"] == "sweep" and {"axes", "points", "spec", "builds"} - manifest["sweep"].keys():
            raise ValueError("the sweep's description is not whole")
        for name in files(manifest):
            if name.is_absolute() or ".." in name.parts:
                raise ValueError(f"{name} lies outside it")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path / NAME, error) from None
    return manifest


def damaged(path: Path, error: Exception) -> Error:
    cause = f"no {error}" if isinstance(error, KeyError) else error
    return Error(f"{path} is damaged or incomplete ({cause}). Copy or export the dataset again.")


def files(manifest: Manifest) -> list[Path]:
    return [Path(file["path"]) for frame in manifest["frames"].values() for file in frame["files"]]


def foreign_file(path: Path) -> Path | None:
    """Something in a folder that no export wrote."""
    ours = [Path(NAME), Path(CARD), *files(read(path))] if is_dataset(path) else []
    known = {*ours, *(file.parent for file in ours)}
    entries = (entry.relative_to(path) for entry in path.rglob("*"))
    return next((entry for entry in entries if entry not in known), None)
