"""Unedited scripts, none of which knows of us: ``planted.py KIND SLOW [compiled | checkpointed]``.

SLOW is "loader", "layer", "rank" or "nothing". The last line is a result.
"""

import os
import sys
import time

import torch
import transformers

KIND, SLOW, *HOW = sys.argv[1:]
STEPS, PAUSE = 6, 0.3


@torch.library.custom_op("planted::pause", mutates_args=())
def pause(x: torch.Tensor) -> torch.Tensor:
    time.sleep(PAUSE * (SLOW == "layer" or os.environ.get("RANK") == "1"))
    return x.clone()


pause.register_fake(torch.empty_like)
pause.register_autograd(lambda _, gradient: gradient)


class Pauses(torch.nn.Module):
    def forward(self, x):
        return pause(x)


class Tokens(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS * int(os.environ.get("WORLD_SIZE", 1))

    def __getitem__(self, index):
        time.sleep(PAUSE * (SLOW == "loader"))
        return {"input_ids": (tokens := torch.arange(8) + index), "labels": tokens}


def build(layers=3):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        n_layer=layers, n_embd=16, n_head=2, vocab_size=64, use_cache=KIND == "generate"
    )
    config.bos_token_id = config.eos_token_id = None
    made = transformers.GPT2LMHeadModel(config)
    if SLOW in ("layer", "rank"):
        made.transformer.h[1].mlp.act = Pauses()
    if "checkpointed" in HOW:
        made.gradient_checkpointing_enable()
    return made


def trainer():
    options = {
        "per_device_train_batch_size": 1,
        "num_train_epochs": 1,
        "save_strategy": "no",
        "report_to": [],
    }
    options |= {
        "use_cpu": True,
        "disable_tqdm": True,
        "ddp_backend": "gloo" if "RANK" in os.environ else None,
    }
    options |= {"torch_compile_backend": "aot_eager"} if "compiled" in HOW else {}
    arguments = transformers.TrainingArguments("out", **options)
    return transformers.Trainer(gpt, arguments, train_dataset=Tokens()).train().training_loss


def lightning():
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.student = torch.compile(gpt, backend="aot_eager") if "compiled" in HOW else gpt

        def training_step(self, batch):
            return self.student(**batch).loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    lightning.Trainer(max_epochs=1, accelerator="cpu", **quiet).fit(
        Task(), torch.utils.data.DataLoader(Tokens())
    )
    return gpt.lm_head.weight.sum().item()


def generate():
    if "compiled" in HOW:
        gpt.forward = torch.compile(gpt.forward, backend="aot_eager", dynamic=True)
    return gpt.eval().generate(torch.arange(5)[None], max_new_tokens=STEPS, do_sample=False).sum().item()


gpt = build(12 if SLOW == "nothing" else 3)
print(globals()[KIND]())
