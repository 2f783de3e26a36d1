"""TRL's `GRPOTrainer` learns from `kcode.Judge.reward`, with plain prompts and with chats.

    pip install trl && HF_HUB_OFFLINE=1 python benchmarks/trl_reward.py [--steps 20]

The model is random and tiny. Each word of its vocabulary is a whole reply, of which one is right,
so that it can learn in seconds. This shows the wiring, and nothing about real models.
"""

import argparse
import statistics
import sys
import tempfile

import datasets
import tokenizers
import transformers
import trl

import kcode

BODIES = ["a + b", "abs(a + b)", "a - b", "a * b", "3", "("]
REPLIES = [f"Here:\n```python\ndef add(a, b):\n    return {body}\n```" for body in BODIES]
TESTS = ["assert add(1, 2) == 3", "assert add(2, 5) == 7", "assert add(-1, -2) == -3"]
PROMPT = f"Add two numbers.\n{TESTS[0]}"


def rewards(judge: kcode.Judge, is_chat: bool, steps: int) -> list[float]:
    """The mean reward of each step, as TRL logs it."""
    words = {word: number for number, word in enumerate(["<end>", "<other>", *REPLIES])}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<other>")),
        eos_token="<end>",
        pad_token="<end>",
        chat_template="{{ messages[0].content }}",
    )
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    prompt = [{"role": "user", "content": PROMPT}] if is_chat else PROMPT
    data = datasets.Dataset.from_list([{"prompt": prompt, "test_list": TESTS}] * 8)
    with tempfile.TemporaryDirectory() as folder:
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
        settings = trl.GRPOConfig(
            folder,
            max_steps=steps,
            learning_rate=0.03,
            per_device_train_batch_size=16,
            num_generations=16,
            max_completion_length=1,
            logging_steps=1,
            save_strategy="no",
            use_cpu=True,
            bf16=False,
            report_to="none",
            disable_tqdm=True,
        )
        trainer = trl.GRPOTrainer(
            folder,
            reward_funcs=judge.reward,
            args=settings,
            train_dataset=data.filter(judge.is_usable),
            processing_class=tokenizer,
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return [log["rewards/reward/mean"] for log in trainer.state.log_history if "reward" in log]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    steps = parser.parse_args().steps
    with kcode.Judge(workers=1) as judge:
        for kind in "plain", "chat":
            means = rewards(judge, kind == "chat", steps)
            first, last = means[0], statistics.fmean(means[-3:])
            print(f"TRL {trl.__version__}, {kind}: mean reward {first:.2f}, then {last:.2f}")
            assert last > first
    print("JAX was imported." if "jax" in sys.modules else "JAX was not imported.")
