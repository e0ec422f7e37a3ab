"""Run the real llm command."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "llm"]


def start(*arguments, env=None, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], env=os.environ | (env or {}), **pipes | options)


def llm(*arguments, stdin=b"", code=0, **options):
    """Run llm, and return its stdout and stderr. A traceback, or an exit status other than `code`, fails the test."""
    with start(*arguments, **options) as process:
        out, err = (data.decode() for data in process.communicate(stdin, timeout=600))
    assert "Traceback" not in err, err
    assert process.returncode == code, err
    return out, err
