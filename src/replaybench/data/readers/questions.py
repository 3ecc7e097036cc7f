"""The questions that import asks before it draws a split.

In their text, `DATASET` stands for the dataset's name, which the planner fills in. The planner
imports this module, so it must not import NumPy.
"""

import json
from collections.abc import Sequence

from replaybench.errors import ReplaybenchError

NONE = "none"
"""The answer that says that the images are independent."""


def open_question(dataset: object, question: str) -> ReplaybenchError:
    """Return the error that stops a split from being drawn until the user has answered."""
    return ReplaybenchError(f"a split of {dataset} must be drawn, and could leak: {question}")


def question_of_columns(columns: Sequence[str], example: str) -> str:
    """Ask what unused columns mean. `example` is the column to offer as that of groups."""
    names = " or ".join(f"'{name}'" for name in columns[:12])
    return (
        f"do the images that share a {names} belong together, as a patient's do? Put "
        f"'reading: {{DATASET: {{group: {json.dumps(example)}}}}}' in local.yaml, naming the "
        "column of groups. If a column is the split, write "
        "'splits: {column: NAME, train: VALUE, test: VALUE}' there instead; and if the images "
        f"are independent, 'group: {NONE}'."
    )


def question_of_table(name: str) -> str:
    """Ask about a table in which each image's group or split could not be found."""
    return (
        f"does {name} say which images belong together, or which are for testing? Then put a table "
        "with a line for every image, its path and its group or split, into the dataset; or, if "
        f"they are independent, put 'reading: {{DATASET: {{group: {NONE}}}}}' in local.yaml."
    )


def question_of_near_copies(class_name: str) -> str:
    """Ask about a class whose images all belong with each other, some as near-copies."""
    return (
        f"the images of the class '{class_name}' are near-copies of each other, as a video's "
        "frames are. Add images from other videos or scenes; or, if they are independent, put "
        "'reading: {DATASET: {near_copies: ignore}}' in local.yaml."
    )
