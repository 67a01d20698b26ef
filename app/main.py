"""The `sageup` command: the window with no arguments, otherwise a terminal command."""

import sys


def main() -> int:
    if len(sys.argv) == 1:
        from app.ui.application import run_window

        return run_window()

    from app.cli.main import run

    return run(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
