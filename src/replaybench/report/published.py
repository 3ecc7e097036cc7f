"""The papers' figures."""

from replaybench.plan.grid import Plan
from replaybench.plan.project import Project


def check_published(plan: Plan, project: Project) -> None:
    pass
