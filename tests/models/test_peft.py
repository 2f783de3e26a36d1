import numpy as np
import pytest

from kcode.models import lora
from kcode.models.hugging_face import save_generator
from kcode.models.peft import save_adapter
from kcode.models.settings import LoraSettings
from kcode.models.sources import locate
from tests import toys


@pytest.mark.parametrize("name", toys.CONFIGS)
def test_peft_loads_an_adapter_and_gives_the_same_logits(name, torch, transformers, tmp_path):
    peft, model = pytest.importorskip("peft"), toys.toy_generator(name)
    base, folder = tmp_path / "base", tmp_path / "adapter"
    for path in base, folder:
        path.mkdir()
    save_generator(model, base)
    lora.add_adapters(model, LoraSettings(lora_rank=3, lora_alpha=5, lora_dropout=0.1), seed=0)
    random = np.random.RandomState(0)
    for _, adapter in lora.adapted(model):
        adapter.up.assign(random.normal(0, 0.3, adapter.up.shape))
    save_adapter(model, locate(str(base)), folder)

    plain, pair = toys.torch_model(transformers, base), toys.random_pairs(1)[0]
    with torch.no_grad():
        before = toys.torch_logits(torch, plain, *pair)
        adapted = peft.PeftModel.from_pretrained(plain, folder).get_base_model().eval()
        after = toys.torch_logits(torch, adapted, *pair)
    toys.assert_close(toys.logits_alone(model, *pair), after, 1e-4)
    assert (after - before).abs().max() > 0.1
