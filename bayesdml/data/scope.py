"""Where a formula's own functions and constants are looked up."""

import inspect
import sys
import sysconfig
import traceback
from collections import ChainMap
from collections.abc import Mapping
from typing import Any


def caller_scope(*first: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """The names in `first`, then each caller's from the nearest outwards, then the main script's.

    A wrapper therefore need not know the functions that its caller's formula uses. Beyond the
    nearest caller, installed libraries are passed over: their variables are not the user's.
    """
    libraries = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    callers = [
        frame
        for frame, _ in traceback.walk_stack(inspect.currentframe())
        if str(frame.f_globals.get("__name__")).partition(".")[0] != "bayesdml"
    ]
    scopes: list[Any] = [names for names in first if names]
    for frame in callers:
        if frame is callers[0] or not frame.f_code.co_filename.startswith(libraries):
            scopes += [frame.f_locals, frame.f_globals]
    # A thread's stack does not reach the script that started it.
    return ChainMap(*scopes, getattr(sys.modules.get("__main__"), "__dict__", {}))
