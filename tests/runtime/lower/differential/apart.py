"""Writes a model in a child process, since Paddle may crash or hang on it."""

import os
import shutil
import signal


def write_apart(write, folder, seconds, verbose=True):
    """`write` fills the folder, which stays only if it has a case. Returns whether it does."""
    shutil.rmtree(folder, ignore_errors=True)
    child = os.fork()
    if not child:
        signal.alarm(seconds)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            write(folder)
        except Exception as error:
            if verbose:
                print(folder.name, "failed:", " ".join(str(error).split())[-300:], flush=True)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    if not (folder / "case0.npz").exists():
        shutil.rmtree(folder, ignore_errors=True)
    return folder.exists()
