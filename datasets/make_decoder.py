"""Make the decoder samples: `python datasets/make_decoder.py [FOLDER]`.

One tiny language model, exported by torch.export and to ONNX. It needs torch and onnxscript.
FOLDER defaults to this script's own.
"""

import argparse
import io
import re
import zipfile
from pathlib import Path

import onnx
import torch
from torch import nn

SEED = 7
VOCABULARY, WIDTH, INNER, LAYERS = 64, 16, 24, 2
HEADS, SHARED_HEADS, HEAD_SIZE = 4, 2, 8
CACHE = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
KEPT_METADATA = ("pkg.torch.onnx.name_scopes", "pkg.torch.onnx.stack_trace")


class RMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(WIDTH) / 10)

    def forward(self, x):
        wide = x.to(torch.float32)
        variance = wide.pow(2).mean(-1, keepdim=True)
        return self.weight * (wide * torch.rsqrt(variance + 1e-5)).to(x.dtype)


class RotaryEmbedding(nn.Module):
    def __init__(self):
        super().__init__()
        frequencies = 1 / 100 ** (torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
        self.register_buffer("inv_freq", frequencies, persistent=False)

    def forward(self, positions):
        angles = positions[:, :, None].float() * self.inv_freq[None, None, :].float()
        angles = torch.cat((angles, angles), dim=-1)
        return angles.cos() * 1.0, angles.sin() * 1.0


def rotate(x, cos, sin):
    first, second = x[..., : HEAD_SIZE // 2], x[..., HEAD_SIZE // 2 :]
    return x * cos.unsqueeze(1) + torch.cat((-second, first), dim=-1) * sin.unsqueeze(1)


def repeat_heads(x):
    batch, _, length, _ = x.shape
    x = x[:, :, None, :, :].expand(batch, SHARED_HEADS, HEADS // SHARED_HEADS, length, HEAD_SIZE)
    return x.reshape(batch, HEADS, length, HEAD_SIZE)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj = nn.Linear(WIDTH, HEADS * HEAD_SIZE, bias=False)
        self.k_proj = nn.Linear(WIDTH, SHARED_HEADS * HEAD_SIZE, bias=False)
        self.v_proj = nn.Linear(WIDTH, SHARED_HEADS * HEAD_SIZE, bias=False)
        self.o_proj = nn.Linear(HEADS * HEAD_SIZE, WIDTH, bias=False)

    def forward(self, x, rotation, mask, past_key, past_value):
        batch, length, _ = x.shape
        query, key, value = (
            projection(x).view(batch, length, -1, HEAD_SIZE).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        key = torch.cat((past_key, rotate(key, *rotation)), dim=2)
        value = torch.cat((past_value, value), dim=2)
        attended = nn.functional.scaled_dot_product_attention(
            rotate(query, *rotation), repeat_heads(key), repeat_heads(value), mask
        )
        return self.o_proj(attended.transpose(1, 2).reshape(batch, length, -1)), key, value


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj = nn.Linear(WIDTH, INNER, bias=False)
        self.up_proj = nn.Linear(WIDTH, INNER, bias=False)
        self.down_proj = nn.Linear(INNER, WIDTH, bias=False)

    def forward(self, x):
        return self.down_proj(nn.functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.input_layernorm, self.self_attn = RMSNorm(), Attention()
        self.post_attention_layernorm, self.mlp = RMSNorm(), MLP()

    def forward(self, x, rotation, mask, past):
        attended, key, value = self.self_attn(self.input_layernorm(x), rotation, mask, *past)
        x = x + attended
        return x + self.mlp(self.post_attention_layernorm(x)), key, value


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed_tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.rotary_emb = RotaryEmbedding()
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm = RMSNorm()
        self.lm_head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.lm_head.weight = self.embed_tokens.weight

    def forward(self, input_ids, attention_mask, position_ids, past):
        cached, length = past[0].shape[2], input_ids.shape[1]
        is_earlier = torch.arange(cached + length) <= (torch.arange(length) + cached)[:, None]
        mask = is_earlier & attention_mask.bool()[:, None, None, :]
        x, rotation, present = self.embed_tokens(input_ids), self.rotary_emb(position_ids), []
        for index, layer in enumerate(self.layers):
            x, *cache = layer(x, rotation, mask, past[2 * index : 2 * index + 2])
            present += cache
        return self.lm_head(self.norm(x)), *present


def example():
    return (
        torch.randint(VOCABULARY, (2, 3)),
        torch.ones(2, 8, dtype=torch.long),
        torch.arange(5, 8).repeat(2, 1),
        [torch.randn(2, SHARED_HEADS, 5, HEAD_SIZE) for _ in CACHE],
    )


def dynamic_shapes(batch, seq, total, past):
    tokens = {0: batch, 1: seq}
    return tokens, {0: batch, 1: total}, tokens, [{0: batch, 2: past}] * len(CACHE)


def last_own_frame(stack_trace):
    """A whole trace is long, and names the folders of the machine that exported it."""
    name = Path(__file__).name
    frames = re.findall(rf'{name}", (line \d+, in \S+)', stack_trace)
    return f'File "{name}", {frames[-1]}' if frames else ""


def save_program(decoder, path):
    sizes = dynamic_shapes(*[torch.export.Dim.DYNAMIC] * 4)
    program = torch.export.export(decoder, example(), dynamic_shapes=sizes)
    for node in program.graph.nodes:
        node.meta["stack_trace"] = last_own_frame(node.meta.get("stack_trace") or "")
    torch.export.save(program, plain := io.BytesIO())
    with zipfile.ZipFile(plain) as given, zipfile.ZipFile(path, "w") as packed:
        for name in given.namelist():
            packed.writestr(zipfile.ZipInfo(name), given.read(name), zipfile.ZIP_DEFLATED)


def save_onnx(decoder, path):
    model = torch.onnx.export(
        decoder,
        example(),
        dynamic_shapes=dynamic_shapes("batch", "seq", "total", "past"),
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{name}" for name in CACHE],
        output_names=["logits", *(f"present.{name}" for name in CACHE)],
        opset_version=18,
        verbose=False,
    ).model_proto
    graph = model.graph
    for holder in (graph, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        holder.ClearField("metadata_props")
    for node in graph.node:
        kept = {entry.key: entry.value for entry in node.metadata_props}
        node.ClearField("metadata_props")
        for key in filter(kept.get, KEPT_METADATA):
            value = last_own_frame(kept[key]) if key.endswith("stack_trace") else kept[key]
            node.metadata_props.add(key=key, value=value)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(SEED)
    decoder = Decoder().eval()
    save_program(decoder, folder / "torch_decoder.pt2")
    save_onnx(decoder, folder / "onnx_decoder.onnx")
