"""CTranslate2, on a GPU if there is one."""

import os
import tempfile

import ctranslate2
import transformers
from serving import Job, Round, serve


def greedy(job: Job) -> Round:
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(job.folder).convert(folder, force=True)
        threads = len(os.sched_getaffinity(0))
        model = ctranslate2.Translator(
            folder, "auto", compute_type="float32", intra_threads=threads
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.folder)
    prompts = list(map(tokenizer.convert_ids_to_tokens, job.prompts))
    lengths = {"min_decoding_length": job.new_tokens, "max_decoding_length": job.new_tokens}

    def take(_: int) -> tuple[float, list[list[int]]]:
        results = model.translate_batch(prompts, beam_size=1, **lengths)
        outputs = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        return sum(map(len, outputs)), outputs

    return take


if __name__ == "__main__":
    serve(globals())
