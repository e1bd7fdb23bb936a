"""A result as a wide terminal shows it."""

from rich.console import Console


def printed(result, width=300):
    console = Console(width=width)
    with console.capture() as capture:
        console.print(result)
    return capture.get()
