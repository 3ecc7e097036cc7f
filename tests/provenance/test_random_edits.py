"""However a project has been edited, its table is the one that a fresh project gives."""

import contextlib
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from own_project import OwnProject, method

TOP = """
from near import N
from pkg.inner import P
from lib.far import F
def read(path):
    return int(path.read_text()) if path.exists() else 0
"""
W = "{own} + N + P + F + read(HERE / 'cfg.json') + read(Path('top.txt'))"
FIRST = dict.fromkeys(["own", "near", "deep", "far", "cfg", "top"], 1) | {"folder": "a", "seeds": 2}
EDITS = st.one_of(
    st.tuples(st.sampled_from(["own", "near", "deep", "far"]), st.integers(0, 2)),
    st.tuples(st.sampled_from(["cfg", "top"]), st.sampled_from([None, 1, 2])),
    st.tuples(st.just("folder"), st.sampled_from(["a", "b", "b/c", "."])),
    st.tuples(st.just("seeds"), st.integers(1, 3)),
    st.tuples(st.just("undo"), st.integers(1, 3)),
)


def lay_out(project, state):
    """A folder that the method has left keeps its files, as a copy would."""
    folder, text = state["folder"], {k: v if v is None else str(v) for k, v in state.items()}
    project.write(
        {
            f"{folder}/mine.py": method(W.format(**state), TOP),
            f"{folder}/near.py": f"N = {state['near']}",
            f"{folder}/pkg/inner.py": "from .deep import P",
            f"{folder}/pkg/deep.py": f"P = {state['deep']}",
            f"{folder}/cfg.json": text["cfg"],
            "lib/far.py": f"F = {state['far']}",
            "top.txt": text["top"],
        }
    ).study([f"{folder}/mine.py"], seeds=state["seeds"])


def expected(state):
    total = sum(state[key] or 0 for key in ("own", "near", "deep", "far", "cfg", "top"))
    return [[total] * state["seeds"]]


@settings(derandomize=True, deadline=None, max_examples=5, database=None)
@given(st.lists(st.tuples(EDITS, st.booleans()), min_size=3, max_size=7))
@pytest.mark.slow
def test_each_table_equals_a_fresh_projects(store, steps):
    with tempfile.TemporaryDirectory() as scratch:
        project, history = OwnProject(Path(scratch, "edited"), store), [FIRST]
        lay_out(project, FIRST)
        for number, ((key, value), during_build) in enumerate(steps):
            before = history[-1]
            state = history[-value - 1 :][0] if key == "undo" else before | {key: value}
            history.append(state)
            with contextlib.chdir(project.root):
                if during_build:
                    lay_out(project, before := before | {"seeds": 4 + number % 2})
                    found = project.build(meanwhile=lambda now=state: lay_out(project, now))
                    if key in ("own", "near", "deep", "far", "folder", "seeds"):  # code is copied
                        assert found == expected(before)
                    else:  # a file is read where it lies, and only records of the present one count
                        files = {name: state[name] for name in ("cfg", "top")}
                        possible = {*expected(before)[0], *expected(before | files)[0]}
                        assert len(set(found[0])) <= 1 and set(found[0]) <= possible
                lay_out(project, state)
                assert project.build() == expected(state)
            lay_out(fresh := OwnProject(Path(scratch, str(number)), store), state)
            with contextlib.chdir(fresh.root):
                fresh.build()
            assert project.table() == fresh.table()
