"""A tiny transformer, as the hub would have it, and a hub on loopback that serves it."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import safetensors.torch
import timm
import torch

THEIRS = {
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
    "attn.proj": "attention.output.dense",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}


def write_checkpoint(folder):
    """One of timm's ViTs, saved under the names that `transformers` uses."""
    torch.manual_seed(0)
    vit = timm.models.VisionTransformer(12, 4, num_classes=0, embed_dim=16, depth=1, num_heads=2)
    tensors = {
        "embeddings.mask_token": torch.zeros(1, 16),  # DINOv2 has one, which only pretraining uses
        "embeddings.cls_token": vit.cls_token,
        "embeddings.position_embeddings": vit.pos_embed,
    }
    for kind in "weight", "bias":
        tensors[f"embeddings.patch_embeddings.projection.{kind}"] = getattr(
            vit.patch_embed.proj, kind
        )
        tensors[f"layernorm.{kind}"] = getattr(vit.norm, kind)
        for ours, theirs in THEIRS.items():
            tensors[f"encoder.layer.0.{theirs}.{kind}"] = vit.blocks[0].get_parameter(
                f"{ours}.{kind}"
            )
        thirds = getattr(vit.blocks[0].attn.qkv, kind).chunk(3)
        for name, third in zip(("query", "key", "value"), thirds, strict=True):
            tensors[f"encoder.layer.0.attention.attention.{name}.{kind}"] = third
    for weight in vit.parameters():
        weight.detach().normal_(0, 0.3)
    saved = {f"vit.{key}": tensor.detach().clone() for key, tensor in tensors.items()}
    safetensors.torch.save_file(saved, folder / "model.safetensors")
    config = {"model_type": "vit", "patch_size": 4, "hidden_size": 16, "intermediate_size": 64}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "layer_norm_eps": 1e-6}
    (folder / "config.json").write_text(json.dumps(config))
    said = {"size": 12, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(said))
    return vit, {"backbone": "someone/vit", "backbone_weights": str(folder / "model.safetensors")}


@contextlib.contextmanager
def local_hub(root):
    """Serve `root/OWNER/NAME/FILE` at any commit. Yield the server, with `url` for HF_ENDPOINT and
    `asked`, the paths requested so far."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            repository, _, rest = self.path.lstrip("/").partition("/resolve/")
            revision, _, name = rest.partition("/")
            file = root / repository / name
            content = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if content else 404)
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", "0" * 40 if revision == "main" else revision)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.asked = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
