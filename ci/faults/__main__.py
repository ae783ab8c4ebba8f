"""The command: which faults, which stages, and the exit code."""

from __future__ import annotations

import argparse
import functools
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import alarms, pairs, stages, table
from faults.core import Core, Json
from faults.planted import Fault, Stopped, load_faults
from faults.verdicts import Verdict, blamed_by, is_the_trigger, judge
from faults.workshop import ROOT, Workshop, build_clean, keep_snapshot

_MOST_LANES = 4  # a failed tier keeps some GiB of tensors until it is scored


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _lanes(tasks: int) -> ThreadPoolExecutor:
    """Threads whose processes keep to cores of their own: a run's ranks wake each other often."""
    cores = sorted(os.sched_getaffinity(0))
    count = min(tasks, len(cores), _MOST_LANES)
    shares = [cores[lane::count] for lane in range(count)]
    return ThreadPoolExecutor(count, initializer=lambda: os.sched_setaffinity(0, shares.pop()))


def _measure(fault: Fault, workshop: Workshop, clean: Core, baselines: dict[str, str]) -> Verdict:
    core = workshop.build(fault)
    tier = core.once("tier", lambda: stages.faulty_tier(core, clean, baselines))
    shrunk = core.once("shrink", lambda: stages.shrink(core, tier.get("example")))
    native = core.once("native", lambda: stages.native(core, clean, fault))
    verdict = judge(fault, core, tier, shrunk, native)
    _say(f"{fault.number} {fault.name}: {verdict.failed} cases fail; {verdict.blamed}")
    return verdict


def run_faults(faults: list[Fault], workshop: Workshop) -> bool:
    clean = workshop.build(None)
    baselines = clean.once("tier", lambda: stages.clean_tier(clean))["baselines"]
    with _lanes(len(faults)) as pool:
        verdicts = list(pool.map(lambda each: _measure(each, workshop, clean, baselines), faults))
    print(*table.summary(verdicts), *table.details(verdicts), sep="\n")
    for each in verdicts:
        if each.strays:
            _say(f"{each.fault.name} also fails outside its trigger, as in {each.strays[0]}")
    return all(each.caught and not each.strays for each in verdicts)


def run_quickly(faults: list[Fault], workshop: Workshop) -> bool:
    clean = workshop.build(None)

    def catch(fault: Fault) -> tuple[Fault, Json]:
        core = workshop.build(fault)
        found = stages.quick(core, clean, fault)
        checks = ", ".join(found["checks"]) or "missed"
        _say(f"{fault.number} {fault.name}: {checks}; {found.get('operator', '')}")
        if found["checks"]:
            shutil.rmtree(core.folder / "bin")
        return fault, found

    with _lanes(len(faults)) as pool:
        found = list(pool.map(catch, faults))
    print(*table.first_catches(found), sep="\n")
    return all(each["checks"] for _, each in found)


def run_triggers(faults: list[Fault], workshop: Workshop) -> bool:
    clean = workshop.build(None)

    def blame(fault: Fault) -> tuple[Fault, str, bool]:
        core = workshop.build(fault)
        blamed = blamed_by(core.once("trigger", lambda: stages.trigger(core, clean, fault)))
        is_right = is_the_trigger(core, fault, blamed)
        _say(f"{fault.number} {fault.name}: {'right' if is_right else 'wrong'}; {blamed}")
        return fault, blamed, is_right

    with _lanes(len(faults)) as pool:
        found = list(pool.map(blame, faults))
    print(*table.triggers(found), sep="\n")
    return all(blamed for _, blamed, _ in found)


def run_pairs(faults: list[Fault], workshop: Workshop, seed: int) -> bool:
    def blame(pair: pairs.Pair) -> tuple[pairs.Pair, Json]:
        core = workshop.build(pairs.planted_together(pair))
        found = core.once("pair", lambda: pairs.measure(core, pair))
        _say(f"{core.folder.name}: {'right' if found['right'] else 'wrong'}; {found['blamed']}")
        return pair, found

    drawn = pairs.draw(workshop.build(None), faults, seed)
    with _lanes(len(drawn)) as pool:
        found = list(pool.map(blame, drawn))
    print(*table.pairs(found), sep="\n")
    return all(each["blamed"] for _, each in found)


def run_streams(faults: list[Fault], workshop: Workshop) -> bool:
    clean = workshop.build(None)
    found = []
    for fault in faults:
        core = workshop.build(fault)
        found.append(
            (fault, core.once("streams", functools.partial(stages.streams, core, clean, fault)))
        )
        _say(f"{fault.number} {fault.name}: {', '.join(found[-1][1]['checks']) or 'missed'}")
    print(*table.first_catches(found), sep="\n")
    return all(each["checks"] for _, each in found)


def run_alarms(counts: dict[str, int], workshop: Workshop, seed: int) -> bool:
    clean = workshop.build(None)

    def batch(numerics: str, number: int) -> Json:
        found = clean.once(
            f"{numerics}-{number}", lambda: alarms.run_batch(clean, numerics, number)
        )
        _say(f"{numerics}-{number}: {len(found['failed'])} of {found['cases']} fail")
        return found

    def numbers(count: int) -> range:
        return range(seed, seed - (-count // alarms.BATCH))

    with _lanes(_MOST_LANES) as pool:
        batches = {
            numerics: list(pool.map(functools.partial(batch, numerics), numbers(count)))
            for numerics, count in counts.items()
        }
    print(*table.alarms(batches), sep="\n")
    return not any(each["failed"] for found in batches.values() for each in found)


def parse_arguments(faults: list[Fault], build: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/detection", description="See docs/detection.md.")
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help="a fault's number or name, `faults`, `alarms`, `pairs`, or on a GPU `streams`; "
        "by default faults, and without --quick or --triggers alarms",
    )
    parser.add_argument("--exact", type=int, default=2000, help="random cases in exact (2000)")
    parser.add_argument("--native", type=int, default=500, help="random cases in native (500)")
    parser.add_argument("--seed", type=int, default=0, help="of the random cases and pairs (0)")
    parser.add_argument("--work", type=Path, default=build, help="where detection/ is made")
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument("--quick", action="store_true", help="only show that each fault is caught")
    depth.add_argument("--triggers", action="store_true", help="only shrink one case of each fault")
    parser.add_argument("--fresh", action="store_true", help="discard what was measured")
    options = parser.parse_args()
    is_short = options.quick or options.triggers
    options.parts = options.parts or (["faults"] if is_short else ["faults", "alarms"])
    names = {"faults", "alarms", "pairs", "streams"}.union(
        *((f.name, str(f.number)) for f in faults)
    )
    if unknown := [part for part in options.parts if part not in names]:
        parser.error(f"there is no fault {unknown[0]}; they are in ci/faults/planted")
    return options


def _work_folder(options: argparse.Namespace, name: str) -> Path:
    work: Path = options.work.resolve() / "detection" / name
    if options.fresh:
        shutil.rmtree(work, ignore_errors=True)
    return work


def _open_workshop(options: argparse.Namespace, build: Path, cuda: bool) -> Workshop:
    """All figures of one work folder come from the code as it was when the folder was made."""
    work = _work_folder(options, "cuda" if cuda else "cpu")
    home = work / "snapshot"
    if not keep_snapshot(home, build / "bin/fp8check"):
        _say(f"Going on with the older code in {home}; --fresh measures the checkout.")
    settings = ["-DFP8CHECK_UNITY=OFF", f"-DFP8CHECK_CUDA={'ON' if cuda else 'OFF'}"]
    build_clean(home, work / "build", settings)
    return Workshop(home, work / "build", home / "fp8check", work)


def _quick_workshop(options: argparse.Namespace, build: Path) -> Workshop:
    """Of the checkout as it is. Unoptimized, since compiling takes longer than the few runs."""
    work = _work_folder(options, "quick")
    settings = ["-DFP8CHECK_UNITY=OFF", "-DFP8CHECK_CUDA=OFF", "-DCMAKE_BUILD_TYPE=None"]
    build_clean(ROOT, work / "build", settings)
    return Workshop(ROOT, work / "build", build / "bin/fp8check", work)


def main() -> int:
    """1 if a fault is missed or strays from its trigger, or if there is a false alarm."""
    build = Path(os.environ.get("FP8CHECK_BUILD_DIR", ROOT / "build")).resolve()
    faults = load_faults()
    options = parse_arguments(faults, build)
    parts = set(options.parts)
    chosen = [each for each in faults if parts & {"faults", each.name, str(each.number)}]
    passed = True
    if chosen and options.quick:
        passed &= run_quickly(chosen, _quick_workshop(options, build))
        chosen = []
    if chosen or parts & {"alarms", "pairs"}:
        workshop = _open_workshop(options, build, cuda=False)
        if chosen:
            passed &= (run_triggers if options.triggers else run_faults)(chosen, workshop)
        if "alarms" in parts:
            counts = {"exact": options.exact, "native": options.native}
            passed &= run_alarms(counts, workshop, options.seed)
        if "pairs" in parts:
            passed &= run_pairs(faults, workshop, options.seed)
    if "streams" in parts:
        of_streams = [each for each in faults if each.streams]
        passed &= run_streams(of_streams, _open_workshop(options, build, cuda=True))
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Stopped as stop:
        _say(f"ci/detection: {stop}")
        sys.exit(3)
