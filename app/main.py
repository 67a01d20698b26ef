"""The `sageup` command: the window with no arguments, otherwise a terminal command."""

import sys

from app.core.i18n import set_language
from app.core.preferences import load_preferences


def main() -> int:
    set_language(load_preferences().language)
    if len(sys.argv) == 1:
        from app.ui.application import run_window

        return run_window()

    from app.cli.main import run

    return run(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
