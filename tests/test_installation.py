import importlib
import tomllib
from pathlib import Path

import pytest

from dse_sb.installation import InstallationError, require_full_package

ROOT = Path(__file__).parents[1]


def test_runtime_metadata_agrees_with_the_full_package():
    full, runtime = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"] for directory in (ROOT, ROOT / "runtime")
    )
    for key in ("version", "license", "requires-python", "scripts"):
        assert runtime[key] == full[key]
    assert {*runtime["dependencies"], *runtime["optional-dependencies"].pop("hub")} < set(full["dependencies"])
    assert runtime["optional-dependencies"].items() <= full["optional-dependencies"].items()


@pytest.mark.parametrize(
    ("distribution", "expected_type", "message"),
    [
        ("dse_sb_runtime", InstallationError, r"^training needs the full package \(no module named 'absent_module'\)"),
        ("dse_sb", ModuleNotFoundError, "^No module named 'absent_module'$"),
    ],
)
def test_missing_module_is_attributed_to_the_runtime_only(tmp_path, monkeypatch, distribution, expected_type, message):
    (tmp_path / f"{distribution}-1.0.dist-info").mkdir()
    (tmp_path / f"{distribution}-1.0.dist-info/METADATA").write_text(f"Name: {distribution}\nVersion: 1.0\n")
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    with pytest.raises(expected_type, match=message), require_full_package("training"):
        importlib.import_module("absent_module")
