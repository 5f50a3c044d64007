"""Time the provider beside its peers. Contenders alternate, each in its own process, and must give equal results."""

import argparse
import os
import platform
import signal
import statistics
import sys

from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks.harness import FLOOR, OURS, Figures, Trial, contenders_of, measure
from benchmarks.parsing import PARSES, Parse, time_parse
from benchmarks.route import Route
from benchmarks.routes import all_routes
from demo.postgres import Postgres

MEMORY_GROWTH = 1.2
MEMORY_MB = 400

console = Console(markup=False, highlight=False)


def parse_arguments(routes: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("routes", nargs="*", metavar="ROUTE", help=f"any of {', '.join(routes)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each route's rows; targets are set for 1")
    parser.add_argument("--repeats", type=int, default=3, help="trials of each contender (default: 3)")
    parser.add_argument("--no-peers", action="store_true", help="time only the provider and the floor")
    parser.add_argument("--memory", action="store_true", help="also run the provider once on ten times the rows")
    arguments = parser.parse_args()
    if unknown := set(arguments.routes) - set(routes):
        parser.error(f"no route is called {', '.join(sorted(unknown))}; choose from {', '.join(routes)}")
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be above 0")
    return arguments


def show_trial(name: str, trial: Trial) -> None:
    console.print(f"  {name}: {trial.seconds:.3f} s, {trial.peak_mb:.0f} MB, {trial.result[0]:,} rows", style="dim")


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else 'MISSED'}"


def run_route(route: Route, postgres: Postgres, arguments: argparse.Namespace) -> Table:
    rows = max(1, round(route.rows * arguments.scale))
    title = f"{route.title} ({rows:,} rows)"
    console.print(title)
    contenders = contenders_of(route)
    if arguments.no_peers:
        contenders = {name: prepare for name, prepare in contenders.items() if name in (OURS, FLOOR)}
    figures = measure(route, contenders, postgres, rows=rows, repeats=arguments.repeats, on_trial=show_trial)

    numbers = (Column(header, justify="right") for header in ("Median s", "Range s", "Peak MB", "Time / ours"))
    table = Table("Contender", *numbers, "Target", title=title, title_justify="left", box=box.SIMPLE_HEAD)
    ours = figures[OURS]
    targets = {peer.name: peer.target for peer in route.peers}
    for name, figure in figures.items():
        ratio = figure.seconds / ours.seconds
        target = verdict(f"{targets[name]:g}x", ratio >= targets[name]) if name in targets else ""
        table.add_row(name, *cells(figure, ours), target)
    if arguments.memory:
        large = measure(route, {OURS: route.ours}, postgres, rows=rows * 10, repeats=1, on_trial=show_trial)[OURS]
        limit = min(ours.peak_mb * MEMORY_GROWTH, MEMORY_MB)
        table.add_row("ours, 10x rows", *cells(large, ours), verdict(f"{limit:.0f} MB", large.peak_mb <= limit))
    return table


def cells(figure: Figures, ours: Figures) -> list[str]:
    times = [trial.seconds for trial in figure.trials]
    spread = f"{min(times):.2f}-{max(times):.2f}"
    return [f"{figure.seconds:.3f}", spread, f"{figure.peak_mb:.0f}", f"{figure.seconds / ours.seconds:.2f}x"]


def run_parses(parses: list[Parse], repeats: int) -> Table:
    title = "Parsing a DAG file, beyond Airflow's own import"
    console.print(title)
    numbers = (Column(header, justify="right") for header in ("Median ms", "Range ms"))
    table = Table("DAG file", *numbers, "Other I/O", "Target", title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for parse in parses:
        trials = [time_parse(parse) for _ in range(repeats)]
        times = [trial.seconds * 1000 for trial in trials]
        other_io = sorted({each for trial in trials for each in trial.other_io})
        median, limit = statistics.median(times), parse.limit * 1000
        target = verdict(f"{limit:.0f} ms", median <= limit and not other_io)
        spread = f"{min(times):.0f}-{max(times):.0f}"
        table.add_row(parse.title, f"{median:.0f}", spread, ", ".join(other_io) or "none", target)
    return table


def main() -> None:
    routes = all_routes()
    arguments = parse_arguments([*routes, *PARSES])
    names = arguments.routes or [*routes, *PARSES]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # PostgreSQL would outlive a plain kill
    with Postgres() as postgres:
        with postgres.connect() as connection:
            version = connection.info.server_version // 10_000
        tables = [run_route(routes[name], postgres, arguments) for name in names if name in routes]
    if parses := [PARSES[name] for name in names if name in PARSES]:
        tables.append(run_parses(parses, arguments.repeats))
    console.print()
    for table in tables:
        console.print(table)
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, PostgreSQL {version}"
    console.print(f"{machine}. Trials of each: {arguments.repeats}. Loads exclude imports and gave equal rows.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
