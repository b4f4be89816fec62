"""The ``kinestack`` command. Each verb imports the numerical libraries only once it runs."""

import gc
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from kinestack._version import __version__
from kinestack.cli import batch, bench, sar, tensor, train
from kinestack.cli.commands import register
from kinestack.cli.printing import complain
from kinestack.errors import DeviceError, InputError

app = typer.Typer(
    name="kinestack",
    help="Analysis of image stacks, on a GPU where there is one and on the CPU otherwise.",
    epilog="To see what it does, run kinestack demo. Each command has its own --help.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_VERBS = (
    "speckle compare activity lsci history "
    "pca vibration rod fabric sound magnify flow texture info convert demo doctor"
)
for _verb in _VERBS.split():
    register(app, _verb, import_module(f"kinestack.cli.{_verb}").command)
app.add_typer(tensor.app, name="tensor")
app.add_typer(sar.app, name="sar")
app.add_typer(train.app, name="train")
app.add_typer(batch.app, name="batch")
app.add_typer(bench.app, name="bench")


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"kinestack {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        status = app(sys.argv[1:] if arguments is None else arguments, standalone_mode=False)
    except typer.TyperException as error:
        return complain(error.format_message().replace("Value error, ", ""), 2)
    except (InputError, DeviceError) as error:
        return complain(str(error), 2)
    except KeyboardInterrupt:  # Typer catches it only once it has built the commands.
        return 130
    except MemoryError:
        return complain("out of memory; give a smaller --memory, or select less", 1)
    except OSError as error:
        named = error.filename is not None and error.strerror
        return complain(f"{error.filename}: {error.strerror}" if named else str(error), 1)
    return int(status or 0)


def program() -> int:
    """`main` for a process that ends with it."""
    # The libraries make a million lasting objects, and searching them for cycles takes 0.5 s.
    gc.set_threshold(200_000)
    ended: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        ended.append(number)
        raise KeyboardInterrupt

    # Schedulers and closing terminals end a job politely, which leaves time to clear up.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, interrupt)
    status = main()
    gc.freeze()
    return 128 + ended[0] if ended else status
