"""setuptools' build backend, with one more step for a wheel. An editable install skips it."""

import configparser
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.command.build_py import build_py

HERE = Path(__file__).resolve().parent


def __getattr__(hook: str) -> Any:
    """Every hook but the one below is setuptools' own."""
    return getattr(build_meta, hook)


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """Building a wheel runs highline, so it needs all that highline needs."""
    setup = configparser.ConfigParser()
    setup.read(HERE.parent / "setup.cfg", encoding="utf-8")
    needed = setup["options"]["install_requires"].strip().splitlines()
    return [*build_meta.get_requires_for_build_wheel(config_settings), *needed]


class BuildWithKernels(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        # The new copy comes first. pip isolates a build through PYTHONPATH, so the rest must stay.
        paths = filter(None, [os.path.abspath(self.build_lib), os.environ.get("PYTHONPATH")])
        subprocess.run(
            [sys.executable, "-B", HERE / "record.py", HERE / "calls.py"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            check=True,
        )
