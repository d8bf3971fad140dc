"""The command line. Start at `verbs`."""

import gc
import sys


def main() -> None:
    if sys.platform == "win32":
        from pinfold.fronts.install.windows import message

        print(message(), file=sys.stderr)
        sys.exit(2)
    # Most verbs end within a second, and nearly all that they import and build stays until then.
    gc.set_threshold(300_000)
    from pinfold.fronts.cli.verbs import pinfold

    try:
        pinfold(prog_name="pinfold")
    finally:
        gc.freeze()  # spares the interpreter a search of it all on the way out
