"""Downloads a pretrained network and exports it: `python -m benchmarks.exporting NAME FOLDER`.

The folder gets the network as NNEF and as ONNX, an input, and what PyTorch makes of that input.
"""

import logging
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hub
from torch_to_nnef import TractNNEF, export_model_to_nnef

TRACT_VERSION = "0.23.8"


class Network(torch.nn.Module):
    """A Hugging Face model as a function from tensors to its first result."""

    def __init__(self, model: torch.nn.Module, **example: torch.Tensor) -> None:
        super().__init__()
        self.model, self.example = model, example

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.example, inputs, strict=True)))[0]


class TurnedLinear(torch.nn.Linear):
    """GPT-2's `Conv1D`, which the exporter cannot trace, as the linear layer that it is."""

    def __init__(self, layer: torch.nn.Module) -> None:
        super().__init__(*layer.weight.shape)
        self.weight.data, self.bias.data = layer.weight.data.T.contiguous(), layer.bias.data


def network(name: str) -> Network:
    # tract does not read the logical mask that the text models' default attention is given.
    eager = {"attn_implementation": "eager"}
    if name == "resnet50":
        model = hub.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
        return Network(model, pixel_values=torch.randn(1, 3, 224, 224))
    if name == "whisper":
        model = hub.WhisperModel.from_pretrained("openai/whisper-tiny").get_encoder()
        return Network(model, input_features=torch.rand(1, 80, 3000) * 2 - 1)
    if name == "minilm":
        model = hub.BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", **eager)
        return Network(model, **_text(model, 128))
    model = hub.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=False, **eager)
    for block in model.transformer.h:
        for part in (block.attn, block.mlp):
            for key, layer in list(part.named_children()):
                if key.startswith("c_"):
                    setattr(part, key, TurnedLinear(layer))
    return Network(model, **_text(model, 32))


def _text(model: torch.nn.Module, tokens: int) -> dict[str, torch.Tensor]:
    ids = torch.randint(model.config.vocab_size, (1, tokens))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


@torch.no_grad()
def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    module = network(name).eval()
    inputs = tuple(module.example.values())
    names = {"input_names": list(module.example), "output_names": ["output"]}
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(module, inputs, folder / "model.onnx", dynamo=False, **names)
    with tempfile.TemporaryDirectory() as scratch:
        # The exporter asks tract's command for nothing but its version, yet would download it.
        command = Path(scratch, "tract")
        command.write_text(f"#!/bin/sh\nprintf 'tract {TRACT_VERSION}'\n")
        command.chmod(0o700)
        target = TractNNEF(
            TRACT_VERSION,
            check_io=False,
            specific_tract_binary_path=command,
            dump_identity_properties=False,
        )
        options = {"compression_level": None, "log_level": logging.ERROR}
        written = export_model_to_nnef(
            module, inputs, Path(scratch, "model.nnef"), target, **names, **options
        )
        shutil.copytree(written, folder / "nnef", dirs_exist_ok=True)
    np.savez(folder / "inputs.npz", **{key: x.numpy() for key, x in module.example.items()})
    np.save(folder / "expected.npy", module.eval()(*inputs).numpy())  # last: it marks success


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
