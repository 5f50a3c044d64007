"""Time the provider beside its peers. Contenders alternate, each in its own process, and must give equal results."""

import argparse
import compileall
import os
import platform
import signal
import statistics
import sys
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.commands import airflow_home, time_commands, time_idle_run
from benchmarks.harness import FLOOR, OURS, ROOT, Trial, contenders_of, measure
from benchmarks.parsing import PARSES, Parse, time_parse
from benchmarks.report import Result, chart, memory_table, new_table, speed_table, verdict
from benchmarks.route import Route
from benchmarks.routes import all_routes
from demo.postgres import Postgres

console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 200)


def parse_arguments(routes: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("routes", nargs="*", metavar="ROUTE", help=f"any of {', '.join(routes)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each route's rows; targets are set for 1")
    parser.add_argument("--repeats", type=int, default=3, help="trials of each contender (default: 3)")
    parser.add_argument("--no-peers", action="store_true", help="time only the provider and the floor")
    parser.add_argument("--memory", action="store_true", help="also run the provider once on ten times the rows")
    parser.add_argument("--commands", action="store_true", help="also time each route as a DAG run and as a preview")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios as an SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.routes) - set(routes):
        parser.error(f"no route is called {', '.join(sorted(unknown))}; choose from {', '.join(routes)}")
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be above 0")
    return arguments


def show_trial(name: str, trial: Trial) -> None:
    console.print(f"  {name}: {trial.seconds:.3f} s, {trial.peak_mb:.0f} MB, {trial.result[0]:,} rows", style="dim")


def rows_of(route: Route, arguments: argparse.Namespace) -> int:
    return max(1, round(route.rows * arguments.scale))


def run_route(route: Route, postgres: Postgres, arguments: argparse.Namespace) -> Result:
    rows = rows_of(route, arguments)
    console.print(f"{route.title} ({rows:,} rows)")
    contenders = contenders_of(route)
    if arguments.no_peers:
        contenders = {name: load for name, load in contenders.items() if name in (OURS, FLOOR)}
    figures = measure(route, contenders, postgres, rows=rows, repeats=arguments.repeats, on_trial=show_trial)
    tenfold = None
    if arguments.memory:
        tenfold = measure(route, {OURS: route.ours}, postgres, rows=rows * 10, repeats=1, on_trial=show_trial)[OURS]
    return Result(route, rows, figures, tenfold)


def run_parses(parses: list[Parse], repeats: int) -> Table:
    table = new_table("Parsing a DAG file, beyond Airflow's own import", "ms", "Other I/O", "Target")
    for parse in parses:
        trials = [time_parse(parse) for _ in range(repeats)]
        other_io = sorted({each for trial in trials for each in trial.other_io})
        median, limit = statistics.median(trial.seconds for trial in trials) * 1000, parse.limit * 1000
        target = verdict(f"{limit:.0f} ms", median <= limit and not other_io)
        table.add_row(parse.title, f"{median:.0f}", ", ".join(other_io) or "none", target)
    return table


def run_commands(routes: list[Route], postgres: Postgres, arguments: argparse.Namespace) -> Table:
    table = new_table("As a command, with every import", "Rows", "dags test s", "flows preview s")
    with airflow_home() as home:
        table.add_row("A task that does nothing", "", f"{time_idle_run(home, arguments.repeats):.1f}")
        for route in routes:
            rows = rows_of(route, arguments)
            seconds = time_commands(home, route, postgres, rows, arguments.repeats)
            table.add_row(route.title, f"{rows:,}", *(f"{each:.1f}" for each in seconds))
    return table


def main() -> None:
    routes = all_routes()
    everything = [*routes, *PARSES]
    arguments = parse_arguments(everything)
    names = arguments.routes or everything
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # PostgreSQL would outlive a plain kill
    compileall.compile_dir(ROOT / "airflow_provider_flows", quiet=1)  # An installer does, as it did for the peers.
    with Postgres() as postgres:
        with postgres.connect() as connection:
            version = connection.info.server_version // 10_000
        chosen = [routes[name] for name in names if name in routes]
        results = [run_route(route, postgres, arguments) for route in chosen]
        tables = [speed_table(results), memory_table(results)]
        tables.append(run_parses([PARSES[name] for name in names if name in PARSES], arguments.repeats))
        if arguments.commands:
            tables.append(run_commands(chosen, postgres, arguments))
    for table in tables:
        if table.row_count:
            console.print(table)
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, PostgreSQL {version}"
    console.print(
        f"{machine}. Medians of {arguments.repeats}. Each load paid for its imports, and all gave equal rows."
    )
    if arguments.chart:
        arguments.chart.write_text(chart(results))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
