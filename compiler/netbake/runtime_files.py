"""Where the C runtime's sources are."""

from pathlib import Path


def runtime_folder() -> Path:
    """Inside the package when it is installed, and at the top of a checkout."""
    package = Path(__file__).resolve().parent
    return package / "runtime" if (package / "runtime").is_dir() else package.parents[1] / "runtime"


def runtime_sources() -> list[Path]:
    return sorted(runtime_folder().glob("*.c"))
