"""Collect the verdicts, claims, tables and figures that a report has for each study."""

from dataclasses import dataclass
from functools import cached_property

from replaybench.plan.records import Records
from replaybench.report.stats.agreement import agreement
from replaybench.report.stats.claims import claims
from replaybench.report.stats.results import Row, StudyResults, gather
from replaybench.report.stats.tuning import tuning
from replaybench.report.stats.verdicts import verdicts
from replaybench.report.tables import verdict_tables
from replaybench.report.tables.layout import TableLayout
from replaybench.report.tables.paper_tables import paper_tables
from replaybench.report.tables.result_tables import results_table
from replaybench.report.tables.text import allow_maths


@dataclass(frozen=True)
class Contents:
    """One study's part of the report. Each piece is computed when it is first needed."""

    study: StudyResults

    @property
    def name(self) -> str:
        """The study's name."""
        return self.study.plan.name

    @cached_property
    def verdicts(self) -> list[Row]:
        """The study's rows of verdicts.csv."""
        return verdicts(self.study)

    @cached_property
    def claims(self) -> list[Row]:
        """The study's rows of claims.csv."""
        return claims(self.study)

    @cached_property
    def layouts(self) -> dict[str, TableLayout]:
        """The study's tables, by the stem of their files."""
        study, note = self.study, self.study.records.plan.suite.note
        tables = {spec.name: results_table(study, spec, note) for spec in study.plan.study.tables}
        if self.verdicts:
            tables["verdicts"] = verdict_tables.verdict_table(study.title, self.verdicts, note)
        if self.claims:
            tables["claims"] = verdict_tables.claim_table(study.title, self.claims, note)
        if searches := list(tuning(study)):
            tables["tuning"] = verdict_tables.tuning_table(study.title, searches, note)
        return {f"{self.name}-{name}": layout for name, layout in tables.items() if layout}

    @property
    def figures(self) -> dict[str, str]:
        """The caption of each figure that the study may have, by the stem of its files."""
        specs = self.study.plan.study.figures
        captions = {f"{self.name}-{spec.name or spec.kind}": spec.caption for spec in specs}
        return captions | {f"{self.name}-verdicts": ""}


def contents(records: Records) -> list[Contents]:
    """Load a suite's records, and return the contents of each of its studies."""
    cells = [cell for study in records.plan.studies for cell in study.cells]
    allow_maths(formula for cell in cells for formula in cell.maths)
    return [Contents(study) for study in gather(records)]


def suite_tables(studies: list[Contents]) -> dict[str, TableLayout]:
    """Return the tables that span a suite's studies, by the stem of their files."""
    rows = agreement(row for study in studies for row in study.verdicts)
    overall = {"agreement": verdict_tables.agreement_table(rows)} if rows else {}
    return overall | paper_tables([each.study for each in studies])
