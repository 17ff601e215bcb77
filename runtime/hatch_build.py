"""The build hook that puts the files of `dse-sb` into `dse-sb-runtime`."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

EXCLUDED_PATTERNS = ("**/__pycache__/*", "**/corpora/demo/**/*.flac")


class SourceHook(BuildHookInterface):
    """Includes every module, so that installing one distribution over the other changes none."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Add the files from the repository's root, or from the root of an unpacked source archive."""
        root = Path(self.root)
        if not (root / "dse_sb").is_dir():
            root = root.parent
        if version == "editable":
            raise ValueError(f"dse-sb-runtime has no editable form: omit --editable, or install {root} instead")
        for path in (root / "dse_sb").rglob("*"):
            if path.is_file() and not any(map(path.full_match, EXCLUDED_PATTERNS)):
                build_data["force_include"][str(path)] = path.relative_to(root).as_posix()
        build_data["force_include" if self.target_name == "sdist" else "extra_metadata"][str(root / "LICENSE")] = (
            "LICENSE"
        )
