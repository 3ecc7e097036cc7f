"""Make a project of the examples in docs/extending.md, with a study that uses every one.

python tools/examples.py FOLDER
"""

import json
import re
import sys
from pathlib import Path

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
FILES = {block.partition("\n")[0].removeprefix("# "): block for block in BLOCKS}
VARIANTS = {
    "wrapped": {"method": "self_taught", "self_taught.host": "der_pp", "label": "Wrapped"},
    "selected": {"method": "er", "selector": "far_out", "label": "Selected"},
    "speckled": {"method": "er", "augment": True, "augmentation": "speckle", "label": "Speckled"},
    "revisited": {"method": "er", "scenario": "revisit", "label": "Revisited"},
    "watched": {"method": "er", "probes": ["head_norms"], "label": "Watched"},
    "adapted": {"method": "er", "adapter": "centred", "label": "Adapted"},
}
STUDY = {
    "settings": {"dataset": "digits", "image_size": 12, "backbone": "two_layers", "buffer": 30},
    "grid": {"method": ["widening", *VARIANTS]},
    "seeds": 1,
    "tables": [{"metrics": ["final_acc", "sure_but_wrong", "calibration_error"]}],
    "figures": [{"kind": "confusion"}, {"kind": "buffer_images"}],
}


def write_examples(folder):
    for name, source in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source, encoding="utf-8")
    own = re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1]
    rest = {"suite": "all", "suites": {"all": ["one"]}, "studies": {"one": STUDY}}
    lines = (
        f"{key}: {json.dumps(value)}\n" for key, value in (rest | {"variants": VARIANTS}).items()
    )
    (folder / "params.yaml").write_text(own + "".join(lines), encoding="utf-8")


if __name__ == "__main__":
    write_examples(Path(sys.argv[1]))
