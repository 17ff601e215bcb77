"""The build hook that puts the files of `dse-sb` into `dse-sb-runtime`."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SourceHook(BuildHookInterface):
    """Includes the whole package, so that installing one distribution over the other changes no module."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Add the files from the repository's root, or from the root of an unpacked source archive."""
        root = Path(self.root)
        if not (root / "dse_sb").is_dir():
            root = root.parent
        if self.target_name == "sdist":
            build_data["force_include"] |= {str(root / name): name for name in ("dse_sb", "hparams", "LICENSE")}
            return
        build_data["extra_metadata"][str(root / "LICENSE")] = "LICENSE"
        if version == "editable":
            raise ValueError(f"dse-sb-runtime has no editable form: omit --editable, or install {root} instead")
        build_data["force_include"] |= {str(root / "dse_sb"): "dse_sb", str(root / "hparams"): "dse_sb/hparams"}
