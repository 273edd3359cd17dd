"""netbake cmake-dir"""

from pathlib import Path


def cmake_dir() -> None:
    """Print the folder of the CMake package, for -Dnetbake_DIR.

    find_package(netbake) then gives netbake_add_model.
    """
    print((Path(__file__).resolve().parents[1] / "cmake").as_posix())
