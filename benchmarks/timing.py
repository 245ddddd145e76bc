"""Timing and printing, shared by the benchmarks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from time import perf_counter


def measure_median_ms(
    functions: Mapping[str, Callable[[], object]], repeats: int = 15, rounds: int = 3
) -> dict[str, float]:
    """Return the median milliseconds of each of `functions`, over `repeats` calls.

    The calls are interleaved in `rounds`, so that a change in machine load affects all functions equally.
    """
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            function()
            for _ in range(max(1, repeats // rounds)):
                start = perf_counter()
                function()
                times[name].append(perf_counter() - start)
    return {name: 1000 * median(values) for name, values in times.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = (f"{cell:.2f}".replace("nan", "") if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
