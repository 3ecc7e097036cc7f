"""Models from timm. Weights that cannot be had are an error: random ones never stand in."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from replaybench.config.model_inputs import repository, timm_name, wanted_revision
from replaybench.errors import ReplaybenchError, UnavailableError, unknown
from replaybench.models.backbone import Backbone, allow_single_values
from replaybench.models.pretrained import offline_if_cached
from replaybench.models.products import wide_products
from replaybench.models.weights_file import matching, read_tensors, without_prefix


@contextlib.contextmanager
def loading(role: str, name: str, weights: str | None) -> Iterator[None]:
    """`role` is "encoder" or "backbone". A cached model is read without the network."""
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
        cure = f"Connect to the internet, or name a local file in '{role}_weights'."
        raise UnavailableError(name, f"{message} {cure}") from error


def timm_model(
    role: str, name: str, side: int | None, weights: str | None, pretrained: bool = True
) -> Any:
    """Build one of timm's models without its classifier, for images of `side` px."""
    import timm

    revision, on_hub, name = wanted_revision(name), repository(name), timm_name(name)
    if not timm.is_model(name):
        known = [*timm.list_pretrained(), *timm.models.get_deprecated_models()]
        raise unknown(role, name, [*known, "pixels"] if role == "encoder" else known)
    options: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0}
    if revision and on_hub and not weights:
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{on_hub}@{revision}"}
    if side and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = side
    if not (weights and pretrained):
        model = timm.create_model(name, **options)
    else:
        with torch.device("meta"):
            unloaded: dict[str, Any] = options | {"pretrained": False}
            blank = timm.create_model(name, **unloaded)
        source: dict[str, Any] = {"file": weights}
        if not weights.endswith(".npz"):
            tensors = without_prefix(read_tensors(weights), blank.state_dict().keys())
            source = {"state_dict": tensors, "custom_load": False}
        heads = blank.pretrained_cfg.get("classifier") or "head"  # type: ignore[operator,union-attr]
        with matching(
            (*([heads] if isinstance(heads, str) else heads), "AuxLogits.", "mask_token")
        ):
            model = timm.create_model(name, pretrained_cfg_overlay=source, **options)
        vars(model)["pretrained_cfg"].pop("state_dict", None)  # or it would be saved with the model
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    if side and first and first.kernel_size == first.stride and first.padding == (0, 0):
        require_whole_patches(role, first.stride[0], side)
    return model


def require_whole_patches(role: str, patch: int, side: int) -> None:
    if side % patch:
        key = "encoder_size" if role == "encoder" else "input_size"
        raise ReplaybenchError(
            f"the {role}'s patches of {patch} px do not divide images of {side}, so some pixels "
            f"would not reach it. Set '{key}: {-(-side // patch) * patch}', or remove that setting."
        )


class Timm(Backbone):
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
        with wide_products(self.compiled, self.dimension):
            return self.model(x)
