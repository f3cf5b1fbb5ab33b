"""Audit four pretrained models: bare, with torch's ranges and with ours."""

import re

import torch
import transformers
from models import annotate
from report import table

from compat_nvtx import NVTXRangeDecorator
from compat_nvtx.audit import audit

TOKENS = torch.arange(16).reshape(1, 16)
TEXT = {"input_ids": TOKENS, "use_cache": False}
MODELS = {
    "distilbert/distilgpt2": TEXT,
    "google-t5/t5-small": TEXT | {"decoder_input_ids": TOKENS},
    "microsoft/resnet-50": {"pixel_values": torch.ones(1, 3, 224, 224)},
    "openai/whisper-tiny": {
        "input_features": torch.ones(1, 80, 3000),
        "decoder_input_ids": TOKENS,
        "use_cache": False,
    },
}
RANGES = {"none": None, "`torch.cuda.nvtx.range`": torch.cuda.nvtx.range, "ours": NVTXRangeDecorator}
PARTS = re.compile("(Block|(Encoder|Decoder|BottleNeck)Layer|(GPT2|T5|Whisper)Attention|MLP|LayerFF)$")


@torch.no_grad()
def row(name, ranges):
    model = transformers.AutoModel.from_pretrained(name).eval()
    for module in model.modules():
        if RANGES[ranges] and (part := PARTS.search(type(module).__name__)):
            annotate(module, RANGES[ranges], part[0])
    found = audit(model, kwargs=MODELS[name])
    counts = found.graph_count, found.captured_ops, found.eager_ops, len(found.breaks)
    return [name.partition("/")[2], ranges, *counts, "pass" if found.ok else "fail"]


if __name__ == "__main__":
    header = ["model", "ranges", "graphs", "ops captured", "eager ops", "breaks", "verdict"]
    title = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print(table(title, header, [row(name, ranges) for name in MODELS for ranges in RANGES]))
