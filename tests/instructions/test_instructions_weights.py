"""The models that training starts from, and that testing loads."""

import tiny
import torch

from interp.instructions.settings import TrainSettings
from interp.instructions.training.weights import StartingModel


def starting(folder, **options):
    return StartingModel(TrainSettings.of(model=str(folder), data=folder, device="cpu", **options))


@torch.no_grad()
def test_in_half_precision_testing_computes_what_training_does(model_folder):
    start = starting(model_folder, dtype="bfloat16", method="lora")
    ids = torch.randint(tiny.VOCABULARY, (1, 1024), generator=torch.Generator().manual_seed(0))
    # A new adapter changes nothing yet.
    assert torch.equal(start.trained(None)(ids).logits, start.trainable().eval()(ids).logits)


def test_lora_stays_out_of_a_vision_tower(tmp_path):
    folder = tiny.saved(tiny.with_vision("gemma3", "gemma3"), tmp_path)
    model = starting(folder, method="lora").trainable()
    trained = [name for name, weight in model.named_parameters() if weight.requires_grad]
    assert len(trained) == 3 * 7 * 2  # Layers, their linear maps, and LoRA's two factors.
    assert all(".language_model." in name for name in trained)
