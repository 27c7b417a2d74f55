"""compjax on an accelerator: `python -m experiments.benchmarks.accelerator`.

It times the demo and each benchmark case on this machine's card, and checks them against the CPU.
With `--compile-only` it needs no card, and compiles their programs for an H100. Run it from a
checkout. It needs no network and no install of compjax.
"""

import argparse
import sys
from pathlib import Path

from experiments.benchmarks.accelerator import compile_only, on_card

_QUICK_CASES = ["demo", "1%"]
_QUICK_SECONDS = 5


def parser() -> argparse.ArgumentParser:
    cases = ", ".join(on_card.NAMES).replace("%", "%%")
    made = argparse.ArgumentParser(description=__doc__)
    made.add_argument(
        "--cases",
        nargs="+",
        metavar="CASE",
        help=f"default: all of {cases}. --compile-only also takes a readout's name, or `readouts`",
    )
    card = made.add_argument_group("on a card")
    card.add_argument("--seconds", type=float, default=30, help="to spend on a case's supports")
    card.add_argument("--timeout", type=float, default=300, help="seconds until a step is ended")
    card.add_argument(
        "--out", type=Path, default=Path("accelerator.jsonl"), help="gets a line after each step"
    )
    card.add_argument("--peers", nargs="*", choices=on_card.PEERS, default=on_card.PEERS)
    card.add_argument("--quick", action="store_true", help="two small cases, on any device")
    without = made.add_argument_group("without a card")
    without.add_argument("--compile-only", action="store_true", help="compile for an H100")
    without.add_argument("--json", action="store_true", help="print only each case's programs")
    return made


def main() -> None:
    arguments = parser()
    if arguments.parse_args().quick:
        arguments.set_defaults(cases=_QUICK_CASES, seconds=_QUICK_SECONDS)
    options = arguments.parse_args()
    if options.json and not options.compile_only:
        arguments.error("--json needs --compile-only. A card's figures go to the file of --out.")
    known = compile_only.NAMES if options.compile_only else on_card.NAMES
    wanted = set(options.cases or known)
    if options.compile_only and "readouts" in wanted:
        wanted = (wanted - {"readouts"}) | set(compile_only.READOUTS)
    if unknown := wanted - set(known):
        arguments.error(f"No case is called {min(unknown)!r}. Choose from: {', '.join(known)}.")
    names = [name for name in known if name in wanted]

    if options.compile_only:
        faults = compile_only.run(names, as_json=options.json)
    else:
        effort = on_card.Effort(options.seconds, options.timeout, options.quick)
        faults = on_card.run(names, options.peers, effort, options.out)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
