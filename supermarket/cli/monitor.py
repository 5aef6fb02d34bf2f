"""Watch cameras or folders with a bundle: latency, drift, frames for review, alarms and Prometheus metrics."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket monitor`` to its parser."""
    parser.add_argument("settings", metavar="FILE.yaml", help="see docs/store.md")
    parser.add_argument("--once", action="store_true", help="go through the folders' new photos, and end")
    parser.add_argument(
        "--relearn", action="store_true", help="take the next frames as usual, as after moving a camera"
    )
    parser.add_argument("--status", action="store_true", help="only print the history's summary")
    parser.add_argument("--repair", action="store_true", help="only rescue what can be read of a damaged history")


def run(arguments: Namespace) -> None:
    """Watch until SIGINT or SIGTERM, or do what a flag asks for, and print the history's summary as JSON."""
    import json
    import signal
    import threading

    from supermarket.monitor.service import monitor, repair, summary_of
    from supermarket.monitor.settings import read_settings

    settings = read_settings(arguments.settings)
    if arguments.repair:
        repair(settings)
        return
    if arguments.status:
        print(json.dumps(summary_of(settings), indent=2))
        return
    stop = threading.Event()
    earlier_handlers = {}
    for number in (signal.SIGINT, signal.SIGTERM):
        earlier_handlers[number] = signal.signal(number, lambda *_: stop.set())
    try:
        print(json.dumps(monitor(settings, stop, arguments.once, arguments.relearn), indent=2))
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
