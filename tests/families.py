"Small causal models of many families, and stand-ins for the kernels that need a GPU"
from itertools import pairwise

import torch
import transformers as tf
from torch.nn.functional import conv1d, pad, scaled_dot_product_attention

BASIC = dict(vocab_size=64, hidden_size=32, num_hidden_layers=2, num_attention_heads=4,
             pad_token_id=1, bos_token_id=2, eos_token_id=3, initializer_range=0.1)
NARROW = BASIC | dict(intermediate_size=32)
GROUPED = NARROW | dict(num_key_value_heads=2, head_dim=8)
WINDOWED = GROUPED | dict(sliding_window=5)

PACKABLE = {
    'llama': GROUPED, 'qwen2': GROUPED, 'qwen3': GROUPED, 'gemma': GROUPED, 'phi': GROUPED,
    'phi3': GROUPED, 'olmo2': GROUPED, 'granite': GROUPED, 'cohere': GROUPED, 'smollm3': GROUPED,
    'mistral': WINDOWED, 'gemma2': WINDOWED, 'gemma3_text': WINDOWED, 'starcoder2': WINDOWED,
    'mixtral': GROUPED | dict(num_local_experts=4),
    'qwen3_moe': GROUPED | dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16),
    'gpt_oss': WINDOWED | dict(num_local_experts=4, num_experts_per_tok=2),
    'llama4_text': GROUPED | dict(attention_chunk_size=6, intermediate_size_mlp=32,
                                  num_local_experts=2, no_rope_layers=[1, 0]),
    'gpt2': BASIC, 'gpt_bigcode': BASIC, 'falcon': BASIC, 'mpt': BASIC, 'gpt_neox': NARROW,
    'biogpt': NARROW, 'gptj': BASIC | dict(rotary_dim=4), 'ctrl': BASIC | dict(dff=32),
    'gpt_neo': BASIC | dict(attention_types=[[['global', 'local'], 1]], window_size=5),
    'opt': BASIC | dict(ffn_dim=32, word_embed_proj_dim=32), 'xglm': BASIC | dict(ffn_dim=32),
    'roberta': NARROW | dict(is_decoder=True), 'bert': NARROW | dict(is_decoder=True),
}
UNPACKABLE = {
    'bloom': BASIC, 'openai-gpt': BASIC, 'mamba': BASIC, 'rwkv': BASIC,
    'bart': dict(vocab_size=64, d_model=32, decoder_layers=2, decoder_attention_heads=4,
                 decoder_ffn_dim=32),
    'lfm2': GROUPED | dict(layer_types=['conv', 'full_attention']),
    'qwen3_5_text': GROUPED | dict(
        layer_types=['linear_attention', 'full_attention'], linear_key_head_dim=8,
        linear_value_head_dim=8, linear_num_key_heads=2, linear_num_value_heads=2),
    'jamba': GROUPED | dict(attn_layer_period=2, attn_layer_offset=1, num_experts=2,
                            use_mamba_kernels=False),
    'bamba': GROUPED | dict(attn_layer_indices=[1], mamba_n_heads=4, mamba_d_state=8,
                            mamba_chunk_size=8),
}
FAMILIES = PACKABLE | UNPACKABLE


def small(family, dtype=torch.float32, attention=None, **changes):
    config = tf.AutoConfig.for_model(family, **FAMILIES[family] | changes)
    torch.manual_seed(0)
    model = tf.AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation=attention)
    return model.eval()


def flash_attn_func(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1)):
    "Tensors are (rows, tokens, heads, size)"
    if q.dtype == torch.float32: raise RuntimeError('FlashAttention only supports fp16 and bf16')
    back = torch.arange(q.shape[1])[:, None] - torch.arange(k.shape[1])
    sees = back >= 0 if causal else torch.ones_like(back, dtype=torch.bool)
    if window_size[0] >= 0: sees &= back <= window_size[0]
    by_head = [tensor.transpose(1, 2) for tensor in (q, k, v)]
    out = scaled_dot_product_attention(*by_head, sees, scale=softmax_scale, enable_gqa=True)
    return out.transpose(1, 2)


def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k,
                           softmax_scale=None, causal=False, window_size=(-1, -1)):
    "Tensors are (tokens, heads, size)"
    assert cu_seqlens_q.dtype == torch.int32
    assert cu_seqlens_q[-1] == len(q)
    assert max_seqlen_q >= cu_seqlens_q.diff().max()
    return torch.cat([
        flash_attn_func(q[None, a:b], k[None, a:b], v[None, a:b], softmax_scale, causal, window_size)[0]
        for a, b in pairwise(cu_seqlens_q.tolist())])


def causal_conv1d_fn(x, weight, bias=None, activation=None, seq_idx=None, **others):
    "`x` is (rows, channels, tokens). The convolution starts again wherever `seq_idx` changes."
    lengths = [x.shape[-1]] if seq_idx is None else seq_idx[0].bincount().tolist()
    return torch.cat([conv1d(pad(part, (weight.shape[-1] - 1, 0)), weight[:, None], bias,
                             groups=len(weight)) for part in x.split(lengths, -1)], -1)
