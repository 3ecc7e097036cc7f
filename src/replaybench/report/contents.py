"""Everything that the report says of one study."""

from dataclasses import dataclass
from functools import cached_property

from replaybench.plan.records import Records
from replaybench.report.aggregate import tuning
from replaybench.report.stats.agreement import agreement
from replaybench.report.stats.claims import claims
from replaybench.report.stats.results import Row, StudyResults, gather
from replaybench.report.stats.verdicts import verdicts
from replaybench.report.tables.layout import TableLayout, allow_maths
from replaybench.report.tables.paper_tables import paper_tables
from replaybench.report.tables.result_tables import results_table
from replaybench.report.tables.verdict_tables import (
    agreement_table,
    claim_table,
    tuning_table,
    verdict_table,
)


@dataclass(frozen=True)
class Contents:
    records: Records
    study: StudyResults

    @property
    def name(self) -> str:
        return self.study.plan.name

    @cached_property
    def verdicts(self) -> list[Row]:
        return verdicts(self.records, self.study)

    @cached_property
    def claims(self) -> list[Row]:
        return claims(self.study)

    @cached_property
    def layouts(self) -> dict[str, TableLayout]:
        """By the stem of their files."""
        study, note = self.study, self.records.plan.suite.note
        made = {spec.name: results_table(study, spec, note) for spec in study.plan.study.tables}
        for kind, write, rows in (
            ("verdicts", verdict_table, self.verdicts),
            ("claims", claim_table, self.claims),
            ("tuning", tuning_table, list(tuning(self.records, study))),
        ):
            made[kind] = write(study.title, rows, note) if rows else made.get(kind)
        return {f"{self.name}-{kind}": layout for kind, layout in made.items() if layout}

    @property
    def figures(self) -> list[str]:
        """The stems of those that it has, if their runs have finished."""
        kinds = [spec.name or spec.kind for spec in self.study.plan.study.figures]
        return [f"{self.name}-{kind}" for kind in dict.fromkeys([*kinds, "verdicts"])]


def contents(records: Records) -> list[Contents]:
    allow_maths(span for study in records.plan.studies for c in study.cells for span in c.maths)
    return [Contents(records, study) for study in gather(records)]


def whole_tables(studies: list[Contents]) -> dict[str, TableLayout]:
    """The tables that span a suite's studies, by the stem of their files."""
    rows = agreement(row for study in studies for row in study.verdicts)
    overall = {"agreement": agreement_table(rows)} if rows else {}
    return overall | paper_tables(studies[0].records, [each.study for each in studies])
