"""Turn pydantic's validation errors into short messages."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from replaybench.errors import ReplaybenchError, unknown

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: Any, prefix: str = "") -> Model:
    """Build `model`, and turn the first validation error into a short one that names its key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        path, owner = _locate(model, problem["loc"])
        key = prefix + ".".join(path)
        if problem["type"] == "extra_forbidden":
            stem = key.removesuffix(path[-1])
            raise unknown("key", key, [stem + name for name in owner.model_fields]) from None
        if problem["type"] == "literal_error":
            choices = problem["ctx"]["expected"].split("'")[1::2]
            raise unknown(key, problem["input"], choices) from None
        if problem["type"] == "missing":
            raise ReplaybenchError(f"'{key}' is missing. Add it.") from None
        rule = problem["msg"].replace("Input should", "it should")
        rule = rule.replace("a valid boolean", "true or false")
        raise ReplaybenchError(f"'{key}' cannot be {problem['input']!r}: {rule}.") from None


def _locate(model: type[BaseModel], location: tuple[int | str, ...]) -> tuple[list[str], Any]:
    """Return the keys that lead to an error, less pydantic's union tags, and the model there."""
    path: list[str] = []
    owner: Any = model
    kind: Any = model
    for step in location:
        choices = [kind, *getattr(kind, "__args__", ())]
        if getattr(kind, "__origin__", None) in (dict, list):
            kind = kind.__args__[-1]
        elif models := [choice for choice in choices if hasattr(choice, "model_fields")]:
            owner = models[0]
            kind = getattr(owner.model_fields.get(step), "annotation", None)
        else:
            break
        path.append(str(step))
    return path, owner
