"""The model that the new kernels are for: a decision tree that picks the device."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import gmean
from sklearn.tree import DecisionTreeClassifier

from kcode.tasks.kernel_synthesis.active.task import GPU, Example, inputs_of


def score(training: Sequence[Example], held_out: Sequence[Example], seed: int) -> dict[str, float]:
    """The scores of a tree fitted on `training`."""
    tree = DecisionTreeClassifier(criterion="entropy", random_state=seed)
    tree.fit(inputs_of(training), [example.label for example in training])
    return score_choices(tree.predict(inputs_of(held_out)).tolist(), held_out)


def score_choices(choices: Sequence[int], held_out: Sequence[Example]) -> dict[str, float]:
    """`accuracy`, and from measured times the geometric-mean `speedup` over always the GPU."""
    labels = [example.label for example in held_out]
    scores = {"accuracy": float(np.mean(np.equal(choices, labels)))}
    if all(example.cpu_ns is not None for example in held_out):
        times = np.array([(each.cpu_ns, each.gpu_ns) for each in held_out])  # [examples, label]
        scores["speedup"] = float(gmean(times[:, GPU] / times[np.arange(len(times)), choices]))
    return scores
