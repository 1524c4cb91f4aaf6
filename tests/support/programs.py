import os

import pytest


def skip_or_fail(what):
    """`make test` needs only Python, make, git and npm. CI installs the rest, so there nothing is skipped."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This needs {what}.")
