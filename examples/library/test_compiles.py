"""Tests that a library can copy: its models must compile without a graph break, in the way that they ship."""

import pytest
import torch
from diffusers import FluxTransformer2DModel
from transformers import CompileConfig, LlamaConfig, LlamaForCausalLM

from compat_nvtx import NVTXRangeDecorator


def tiny_flux():
    model = FluxTransformer2DModel(
        in_channels=4,
        num_layers=10,
        num_single_layers=10,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=32,
        pooled_projection_dim=32,
        axes_dims_rope=(4, 4, 8),
    )
    inputs = {
        "hidden_states": torch.ones(1, 16, 4),
        "encoder_hidden_states": torch.ones(1, 8, 32),
        "pooled_projections": torch.ones(1, 32),
        "timestep": torch.ones(1),
        "img_ids": torch.zeros(16, 3),
        "txt_ids": torch.zeros(8, 3),
    }
    return model.eval(), inputs


def tiny_llama():
    config = LlamaConfig(
        vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=10, num_attention_heads=2
    )
    return LlamaForCausalLM(config).eval()


@pytest.mark.no_graph_breaks(max_recompiles=1)  # the first single block gets inputs with other strides
@pytest.mark.parametrize("is_annotated", [False, True])
def test_the_blocks_of_flux_share_their_code(is_annotated):
    model, inputs = tiny_flux()
    if is_annotated:
        for block in (*model.transformer_blocks, *model.single_transformer_blocks):
            block.attn.forward = NVTXRangeDecorator("attention")(block.attn.forward)
    model.compile_repeated_blocks(fullgraph=True, backend="eager")
    with torch.no_grad():
        assert model(**inputs).sample.shape == (1, 16, 4)


@pytest.mark.no_graph_breaks(max_recompiles=0)
def test_llama_decodes_in_one_graph():
    config = CompileConfig(fullgraph=True, backend="eager", mode=None)
    config._compile_all_devices = True  # or generate() compiles only on a GPU
    prompt = torch.ones(1, 4, dtype=torch.long)
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False, "pad_token_id": 0}
    tokens = tiny_llama().generate(prompt, cache_implementation="static", compile_config=config, **options)
    assert tokens.shape == (1, 8)
