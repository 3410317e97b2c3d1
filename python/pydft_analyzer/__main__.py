"""The `dft-analyze` command."""

import signal
import sys

from . import _core


def main() -> int:
    # Python changed these at start-up. The command, and any program that it records, expects the defaults.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _core.main(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
