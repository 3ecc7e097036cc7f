"""Bug fixes in the core that changed the results of some runs, and which runs those are.

A correction's name enters the code hash of the runs that it applies to, so it must never change.
Their earlier records stop counting, and all other records are left alone.
"""

import functools
import re

from replaybench.plugins import registry
from replaybench.provenance.codehash import files_used
from replaybench.provenance.imports import PACKAGE, source_of
from replaybench.settings import Settings
from replaybench.settings.stream import REPEATS

NAMES = re.compile(
    rb"Growing|keep_logits|move_teacher|scale_rates|model\.backbone ="
    rb"|\.optimizer|\.offer\(|\.backward\(|self\.update\(|augmented|\.train\(|\.view(?=\(['\"])"
)
"""Pieces of code, one of which a method must contain to have been affected by a bug."""


def corrections_of(s: Settings, used: tuple[registry.Plugin, ...]) -> list[str]:
    """Return the names of the corrections that apply to a run with these settings and plugins."""
    plugin = {each.kind: each for each in reversed(used)}
    method, selector = plugin["method"].about, plugin["selector"].about
    all_code, user_code = _names_in(plugin["method"])
    growing = b"Growing" in all_code

    offers = b".offer(" in user_code or not (growing or "filtering" in method.provides)
    offered_again = offers and bool(s.buffer) and (s.epochs > 1 or method.schedule == "joined")
    augments = s.augment or s.adapter != "none" or any(each.about.augments for each in used)
    augments |= b".view" in user_code
    unfreezes = all_code & {b"model.backbone =", b"move_teacher"} or b".train(" in user_code
    steps_itself = b".backward(" in user_code and not user_code & {b"self.update(", b"augmented"}
    applies = {
        "augment before permuting": augments and REPEATS in plugin["scenario"].about.provides,
        "each image once": offered_again and (not selector.staged or b"keep_logits" in all_code),
        "new optimiser": growing and bool(user_code & {b".optimizer", b"scale_rates"}),
        "frozen backbone": s.freeze_backbone and bool(unfreezes),
        "unused augmentation": s.augment and steps_itself,
        "compute limit": bool(s.compute),
    }
    return [name for name, is_affected in applies.items() if is_affected]


@functools.cache
def _names_in(method: registry.Plugin) -> tuple[set[bytes], set[bytes]]:
    """Return which of `NAMES` occur in a method's files, and which in the user's files."""
    files = files_used(*(each.path for each in method.lineage))
    found = {file: NAMES.findall(source_of(file)) for file in files}
    by_user = (names for file, names in found.items() if not file.is_relative_to(PACKAGE))
    return set().union(*found.values()), set().union(*by_user)
