"""The training job: one run, or a pack of them."""

import contextlib
from pathlib import Path

from replaybench.console import stop_request
from replaybench.errors import ReplaybenchError, explain
from replaybench.files import write_bytes
from replaybench.jobs.call import Call, Entry
from replaybench.jobs.gpus import one_gpu
from replaybench.jobs.order import Order
from replaybench.plan.project import Project
from replaybench.plan.records import Records


def train(project: Project, folder: Path, job: str) -> None:
    call = Call.load(folder)
    plan, records = call.plan, Records(project, call.plan)
    entries = {_name(entry, records): entry for entry in call.packs.get(job, [Entry([job])])}
    orders = [
        Order.in_project(project, plan.runs[name], plan.name, entry.for_weights)
        for name, entry in entries.items()
        if name == job or entry.for_weights or not records.find(name)
    ]
    if not (orders := [order for order in orders if not order.deliver()]):
        return
    with one_gpu(project), stop_request() as stop:
        from replaybench.jobs.pack import Pack  # torch must load after the GPU is chosen

        pack = Pack(orders, project)
        pack.run(stop)
    lines = []
    for order, error in pack.failures:
        with contextlib.suppress(OSError):  # a full disk must not hide the error itself
            write_bytes(folder / "failed" / order.run.name, b"")
        cause, log = explain(error).rstrip("."), order.log.relative_to(project.root)
        lines.append(f"{order.run.name}: {cause}. See {log}")
    if lines:
        raise ReplaybenchError("\n".join(lines))


def _name(entry: Entry, records: Records) -> str:
    if entry.study is None:
        return entry.options[0]
    winners = records.winners(entry.study)
    if winners is None:
        raise ReplaybenchError(
            f"the search of {entry.study} has not ended. Run the workflow again."
        )
    return entry.options[winners[entry.cell]["winner"]]
