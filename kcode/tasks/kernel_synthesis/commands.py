"""The verbs of `kcode kernel_synthesis`."""

from kcode.config.command import Verb
from kcode.tasks.kernel_synthesis import settings
from kcode.tasks.kernel_synthesis.active.settings import ExploreSettings

_PACKAGE = "kcode.tasks.kernel_synthesis"

VERBS = {
    "train": Verb(
        "Teach a model to fill holes in OpenCL kernels. This is the default.",
        settings.TrainSettings,
        f"{_PACKAGE}.recipe:train",
        check="kcode.tasks.kernel_synthesis.checks:train",
        examples=("--data=starter --data=path/to/kernels",),
    ),
    "corpus": Verb(
        "Prepare kernels without training, and say why each other one was rejected.",
        settings.CorpusSettings,
        f"{_PACKAGE}.prepare:prepare",
        check="kcode.tasks.kernel_synthesis.checks:corpus",
        examples=("--data=path/to/kernels",),
    ),
    "features": Verb(
        "Count the features of kernels, or rank them by distance from a target.",
        settings.FeaturesSettings,
        f"{_PACKAGE}.features:features",
        examples=("kernel.cl --space=grewe",),
    ),
    "sample": Verb(
        "Fill the holes of a prompt many times, and keep what compiles.",
        settings.SampleSettings,
        f"{_PACKAGE}.sample:sample",
        check="kcode.training.checks:check_flags",
        examples=('--prompt="kernel void A(global float* a) { [HOLE] }"',),
    ),
    "search": Verb(
        "Cut and refill kernels until they have a target's features.",
        settings.SearchSettings,
        f"{_PACKAGE}.search:search",
        check="kcode.tasks.kernel_synthesis.checks:search",
        examples=("--target=comp=30,rational=2,mem=8",),
    ),
    "explore": Verb(
        "Let a committee choose the targets, and label what is found: active learning.",
        ExploreSettings,
        f"{_PACKAGE}.active.explore:explore",
        check="kcode.tasks.kernel_synthesis.checks:explore",
        examples=("--labeller=cost-model",),
    ),
}
