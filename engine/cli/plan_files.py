"""Reading a plan file for a command."""

from typing import BinaryIO

from missiond_protocol.errors import InvalidInput
from missiond_protocol.plan_file import MAX_PLAN_FILE_BYTES, PlanFile, parse_plan_file

from .exits import CliError, ExitCode
from .options import read_text


def read_plan_file(file: BinaryIO) -> PlanFile:
    try:
        return parse_plan_file(read_text(file, "plan", MAX_PLAN_FILE_BYTES))
    except InvalidInput as error:
        raise CliError(f"{file.name}: {error}", code=error.code, status=ExitCode.USAGE) from None
