"""What ten times the work costs the harness, in time and in heap."""

from __future__ import annotations

from benchmarks.bench import Bench, Cost, Figure
from benchmarks.checking import cost_of_checking
from benchmarks.made_record import Size
from benchmarks.overhead import cost_of_blame, cost_of_listing, cost_of_running

_ABOUT_TEN = 12
TARGET = f"{_ABOUT_TEN} times at most"


def _growth(small: Cost, large: Cost) -> Figure:
    time, heap = large.seconds / small.seconds, large.heap / small.heap
    return Figure(f"time x{time:.1f}, heap x{heap:.1f}", max(time, heap) <= _ABOUT_TEN)


def _growth_of_checking(bench: Bench, small: Size, large: Size) -> Figure:
    return _growth(cost_of_checking(bench, small), cost_of_checking(bench, large))


def cases(bench: Bench) -> Figure:
    figures = {
        name: _growth(cost(bench, count), cost(bench, 10 * count))
        for name, cost, count in (
            ("run", cost_of_running, 100),
            ("list", cost_of_listing, 10_000),
            ("blame", cost_of_blame, 1000),
        )
    }
    text = "; ".join(f"{name}: {figure.text}" for name, figure in figures.items())
    return Figure(text, all(figure.met for figure in figures.values()))


def steps(bench: Bench) -> Figure:
    return _growth_of_checking(bench, Size(16, 16, steps=1000), Size(16, 16, steps=10_000))


def layers(bench: Bench) -> Figure:
    return _growth_of_checking(bench, Size(layers=500, cols=16), Size(layers=5000, cols=16))


def width(bench: Bench) -> Figure:
    return _growth_of_checking(bench, Size(layers=8, cols=4000), Size(layers=8, cols=40_000))
