"""Build timm's models. If pretrained weights cannot be loaded, that is an error."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from replaybench.config.model_inputs import repository, timm_name, wanted_revision
from replaybench.errors import ReplaybenchError, UnavailableError, unknown
from replaybench.models.backbone import Backbone, allow_single_values
from replaybench.models.onednn import onednn_linear
from replaybench.models.pretrained import offline_if_cached
from replaybench.models.weights_file import matching, read_tensors, without_prefix


@contextlib.contextmanager
def loading(role: str, name: str, weights: str | None) -> Iterator[None]:
    """Load a model within this context: offline if it is cached, and with errors that give a fix.

    `role` is "encoder" or "backbone". `weights` is the user's own file, if any.
    """
    try:
        with contextlib.nullcontext() if weights else offline_if_cached(name):
            yield
    except ReplaybenchError:
        raise
    except ModuleNotFoundError as error:
        raise UnavailableError(
            name, f"the {role} {name} needs the package {error.name}. Install it."
        ) from error
    except Exception as error:  # hubs, archives and loaders each fail in their own way
        cause = " ".join(str(error).split())[:200]
        message = f"cannot load the weights of the {role} {name}: {cause}."
        if weights:
            raise ReplaybenchError(f"{message} Check that {weights} is for this model.") from error
        fix = f"Connect to the internet, or name a local file in '{role}_weights'."
        raise UnavailableError(name, f"{message} {fix}") from error


def timm_model(
    role: str, name: str, side: int | None, weights: str | None, pretrained: bool = True
) -> Any:
    """Build one of timm's models without its classifier, for images of `side` px."""
    import timm

    revision, on_hub = wanted_revision(name), repository(name)
    name = timm_name(name)
    if not timm.is_model(name):
        known = [*timm.list_pretrained(), *timm.models.get_deprecated_models()]
        raise unknown(role, name, [*known, "pixels"] if role == "encoder" else known)
    options: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0}
    if revision and on_hub and not weights:
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{on_hub}@{revision}"}
    if side and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = side
    if weights and pretrained:
        model = _from_file(name, weights, options)
    else:
        model = timm.create_model(name, **options)
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    if side and first and first.kernel_size == first.stride and first.padding == (0, 0):
        require_whole_patches(role, first.stride[0], side)  # that layer embeds patches
    return model


def _from_file(name: str, weights: str, options: dict[str, Any]) -> Any:
    """Build a timm model from a local file, which may also hold a classifier."""
    import timm

    with torch.device("meta"):
        unloaded: dict[str, Any] = options | {"pretrained": False}
        blank: Any = timm.create_model(name, **unloaded)
    source: dict[str, Any] = {"file": weights}
    if not weights.endswith(".npz"):
        tensors = without_prefix(read_tensors(weights), blank.state_dict().keys())
        source = {"state_dict": tensors, "custom_load": False}
    heads = blank.pretrained_cfg.get("classifier") or "head"
    if isinstance(heads, str):
        heads = [heads]
    with matching((*heads, "AuxLogits.", "mask_token")):
        model: Any = timm.create_model(name, pretrained_cfg_overlay=source, **options)
    model.pretrained_cfg.pop("state_dict", None)  # or it would be saved with the model
    return model


def require_whole_patches(role: str, patch: int, side: int) -> None:
    """Raise an error unless patches of `patch` px tile an image of `side` px."""
    if side % patch:
        key = "encoder_size" if role == "encoder" else "input_size"
        next_multiple = side - side % patch + patch
        raise ReplaybenchError(
            f"the {role}'s patches of {patch} px do not divide images of {side}, so some pixels "
            f"would not reach it. Set '{key}: {next_multiple}', or remove that setting."
        )


class Timm(Backbone):
    """A timm model, without its classifier, as a backbone."""

    executions = ("eager", "compiled", "captured")

    def __init__(self, model: nn.Module, name: str, side: int):
        super().__init__()
        self.model = model
        try:
            with torch.no_grad():
                self.dimension = model.eval()(torch.zeros(1, 3, side, side)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise ReplaybenchError(
                f"the backbone {name} failed on images of {side} px: {error!s:.200}. "
                "Set a larger 'input_size'."
            ) from error
        allow_single_values(model.train())

    def forward(self, x: Tensor) -> Tensor:
        """Return the model's pooled features, [n, dimension]."""
        with onednn_linear(self.compiled, self.dimension):
            return self.model(x)

    def encode(self, x: Tensor, prompts: Tensor | None = None) -> Tensor:
        """Return a ViT's output tokens: the class token, any `prompts` [n, P, d], and the rest."""
        from timm.models import VisionTransformer

        vit = self.model
        if type(vit) is not VisionTransformer or vit.cls_token is None:
            raise ReplaybenchError(
                "prompts need a plain vision transformer with a class token. Use a 'backbone' such "
                "as timm/vit_base_patch16_224."
            )
        with onednn_linear(self.compiled, self.dimension):
            tokens = vit._pos_embed(vit.patch_embed(x))
            if prompts is not None:
                if vit.pos_embed is not None and not vit.no_embed_class:
                    prompts = prompts + vit.pos_embed[:, :1]  # they share the class token's
                tokens = torch.cat([tokens[:, :1], prompts, tokens[:, 1:]], 1)
            return vit.norm(vit.blocks(vit.norm_pre(tokens)))
