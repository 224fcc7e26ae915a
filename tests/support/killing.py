"""Kill a process with SIGKILL just before one of its changes to a folder."""

import itertools
import os
import signal
import sys
import traceback
import warnings

_CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate", "os.chmod")


def killed_at(point, folder, action):
    """Run `action` in a fork that dies at its change number `point`. False if it has fewer."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Other tests may have left threads.
        child = os.fork()
    if child:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return bool(code)
    count = itertools.count()
    prefixes = folder if isinstance(folder, tuple) else str(folder)

    def hook(event, arguments):
        writes = event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and str(arguments[0]).startswith(prefixes) and next(count) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(hook)
        action()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
