"""The packages export their names lazily."""

import subprocess
import sys
from importlib import import_module

import pytest


@pytest.mark.parametrize("name", ["missiond", "missiond.testing"])
def test_exports_load_on_first_use(name):
    program = f"import sys, {name}; print('trio' in sys.modules, 'msgspec' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False False\n"
    package = import_module(name)
    assert all(getattr(package, export) for export in package.__all__)
