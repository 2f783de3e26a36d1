"""`sample`: fill the holes of a prompt many times, and keep what compiles."""

from kcode.config.command import Call, Result
from kcode.tasks.kernel_synthesis import memory, plots, samples
from kcode.tasks.kernel_synthesis.filling import Filler, prompt_row
from kcode.tasks.kernel_synthesis.settings import SampleSettings
from kcode.tasks.kernel_synthesis.stores import Store, digest
from kcode.tasks.kernel_synthesis.targets import shown
from kcode.tasks.kernel_synthesis.trained import open_trained, using_values

_PRINTED = 3


def sample(call: Call) -> Result:
    settings = SampleSettings.from_flat(using_values(call.given, searches=False))
    using, count, spaces = settings.using, settings.count.count, settings.count.spaces
    with (
        open_trained(using) as trained,
        Store(trained.folder / samples.FILE, samples.TABLES) as store,
    ):
        row, corpus = prompt_row(trained.model, trained.prompt), trained.kernels()
        for space in spaces:
            trained.toolchain.version(space)
        filler = Filler(trained.model, trained.toolchain, using.filling, using.common.seed, [row])
        shared = {"step": 0, "model": trained.model.fingerprint, "prompt": trained.prompt}
        drawn, temperature = [], using.filling.temperature
        for part, ms in samples.drawn(filler, row, count, "sample", spaces):
            samples.store_samples(store, "samples", part, **shared, temperature=temperature, ms=ms)
            for text, _, _, report in (one for one in part if not one.report.error):
                name = f"samples/{digest(text)[:12]}.cl"
                trained.write_kernel(name, text, shown(report.features["grewe"]))
            drawn += part
        known = corpus + memory.trained_on(str(using.trained.model), [one.text for one in drawn])
        values = samples.summary(drawn, known, trained.model)
        store.add("summaries", **shared, summary=values)
        plots.of_samples(trained.outputs, drawn, corpus)
    compiling = [one for one in drawn if not one.report.error]
    new = samples.novel(drawn, known, trained.model)
    texts = list(dict.fromkeys(one.text + "\n" for one in new + compiling))
    where = f"All are in {store.path}"
    if texts:
        where += f", and those that compile in {trained.folder / 'samples'}"
    values |= {"model": using.trained.model, "database": str(store.path)}
    return Result(values, "\n".join([*texts[:_PRINTED], samples.described(values), f"{where}."]))
