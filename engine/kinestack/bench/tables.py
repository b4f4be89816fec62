"""A run of the cases as rows of text."""

from collections.abc import Sequence
from typing import Any

FORMAT_VERSION = 1
COLUMNS = "case", "first call", "warm", "transfers", "frames/s", "GB/s", "of copy", "of product"


def runs(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The part of a record for each of its devices."""
    return [record, *record.get("other_devices", [])]


def duration(seconds: float) -> str:
    """A time to three digits."""
    return f"{figure(seconds)} s" if seconds >= 0.9995 else f"{figure(1000 * seconds)} ms"


def figure(value: float, digits: int = 3) -> str:
    """A number to so many digits, with no exponent."""
    rounded = f"{value:.{digits - 1}e}"
    return f"{float(rounded):,.{max(0, digits - 1 - int(rounded.partition('e')[2]))}f}"


def ceilings(run: dict[str, Any]) -> str:
    """The ceilings of one device."""
    units = {"float32": "products {} GFLOP/s in float32", "float64": "{} in float64"}
    return ", ".join(
        units.get(name, name + " {} GB/s").format(figure(rate / 1e9))
        for name, rate in run["ceilings"].items()
    )


def batch(rates: dict[str, float]) -> str:
    """The recordings that a batch does in a second."""
    return (
        f"{figure(rates['without_reports'])} recordings a second without reports, and "
        f"{figure(rates['with_reports'])} with; workers: {rates['workers']}"
    )


def rows(run: dict[str, Any]) -> list[list[str]]:
    """The `COLUMNS` for each case. A GPU's rates are those for data on the card."""
    cases = {(case["name"], case["data_on"]): case for case in run["cases"]}
    table = []
    for name in dict.fromkeys(case["name"] for case in (*run["cases"], *run["skipped"])):
        host = cases.get((name, "host"), {})
        case = cases.get((name, "device"), host)
        if not case:
            table.append([name, "not measured", *[""] * (len(COLUMNS) - 2)])
            continue
        added = duration(host["transfer_seconds"]) if "transfer_seconds" in host else "-"
        if case is host and run["device"] != "cpu":
            added = "included"
        times = (duration(case[key]) for key in ("first_seconds", "seconds"))
        rates = figure(case["frames_per_second"]), figure(case["bytes_per_second"] / 1e9)
        shares = (case[key] for key in ("copy_share", "product_share"))
        percents = (f"{figure(100 * share, 2)}%" if share else "-" for share in shares)
        table.append([name, *times, added, *rates, *percents])
    return table


def aligned(table: Sequence[Sequence[str]], texts: int = 1) -> list[str]:
    """Lines with the first `texts` columns to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if k < texts else cell.rjust(width)
            for k, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in table
    ]
