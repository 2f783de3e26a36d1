"""What `explore` says at its end."""

from typing import Any

from kcode.config.command import Result
from kcode.tasks.kernel_synthesis.active.heuristic import score, score_choices
from kcode.tasks.kernel_synthesis.active.ledger import Ledger
from kcode.tasks.kernel_synthesis.active.rounds import ACTIVE, HELD_OUT, INITIAL, PASSIVE
from kcode.tasks.kernel_synthesis.active.task import GPU


def report(ledger: Ledger, stopped: str, seed: int) -> Result:
    """Each target has the scores of a tree fitted on what its arm knew after that round."""
    held_out = ledger.examples(HELD_OUT)
    rounds = len(ledger.queries(PASSIVE))  # That arm steps second.
    arms = {arm: ledger.queries(arm)[:rounds] for arm in (ACTIVE, PASSIVE)}
    for arm, queries in arms.items():
        for query in queries:
            query |= score(ledger.examples(INITIAL, arm, through=query["round"]), held_out, seed)
    heuristic = {
        "always_gpu": score_choices([GPU] * len(held_out), held_out),
        INITIAL: score(ledger.examples(INITIAL), held_out, seed),
        **{a: score(ledger.examples(INITIAL, a, through=rounds), held_out, seed) for a in arms},
        "oracle": score_choices([example.label for example in held_out], held_out),
    }
    labeller = {k: v for k, v in ledger.labeller.identity.items() if k != "command"}
    values = {
        "labeller": labeller | {"description": ledger.labeller.description},
        "rounds": rounds,
        "stopped": stopped,
        "targets": arms[ACTIVE],
        "passive_targets": arms[PASSIVE],
        "initial_examples": len(ledger.examples(INITIAL)),
        "held_out_examples": len(held_out),
        "heuristic": heuristic,
        "store": str(ledger.store.path),
    }
    return Result(values, _text(values))


def _text(values: dict[str, Any]) -> str:
    lines = [f"Labels: {values['labeller']['description']}.", ""]
    lines.append("round  entropy  distance  proximity  new examples")
    for target in values["targets"]:
        nearest = "no kernel compiled"
        if target["distance"] is not None:
            nearest = f"{target['distance']:8.1f}  {target['proximity']:9.1%}"
        lines.append(
            f"{target['round']:5}  {target['entropy']:7.3f}  {nearest:19}  {target['examples']:12}"
        )
    lines += [f"Stopped: {values['stopped']}.", ""]
    lines.append(f"Choosing the device for {values['held_out_examples']} held-out examples:")
    for name, scores in values["heuristic"].items():
        gain = f"  speed-up {scores['speedup']:.3f}×" if "speedup" in scores else ""
        name = name.replace("_gpu", " GPU")
        lines.append(f"  {name:10}  agrees with {scores['accuracy']:6.1%} of the labels{gain}")
    if "speedup" not in values["heuristic"]["oracle"]:
        lines.append("No speed-up is given, since these labels come with no measured times.")
    return "\n".join([*lines, f"Stored in {values['store']}."])
