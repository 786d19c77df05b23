"""`nnefkit diff`."""

import atexit
import gc
import os
import sys
from typing import Any

import click
from attrs import frozen

from nnefkit.arrays.io import named_arrays
from nnefkit.cli.options import TOLERANCE, loading, model_options, set_option
from nnefkit.draw.page import model_view
from nnefkit.git.ranges import ChangedModel, changed_models, is_range
from nnefkit.git.revisions import find_model
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import building_trees
from nnefkit.model import Model, open_files
from nnefkit.review import Diff, range_report, report
from nnefkit.review.markdown import LONGEST_MARKDOWN

EQUIVALENT, DIFFERENT, TROUBLE = range(3)


@click.command()
@click.argument("old")
@click.argument("new", required=False)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "markdown", "html"]),
    default="text",
    help="Coloured text, JSON, Markdown for a pull request, or a page to explore the change in.",
)
@click.option("--all", "everything", is_flag=True, help="Shorten no list and no value.")
@click.option("--run", is_flag=True, help="Run both on the same inputs, and compare the numbers.")
@click.option(
    "--tolerance",
    type=TOLERANCE,
    metavar="T",
    help="Run both, and exit with 0 if no output's relative difference is above T.",
)
@click.option("--inputs", metavar="X.npz", help="Run on these inputs, not on random ones.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Of the random inputs.")
@set_option
@model_options
def command(
    old: str,
    new: str | None,
    form: str,
    everything: bool,
    run: bool,
    tolerance: float | None,
    inputs: str | None,
    seed: int,
    symbols: dict[str, int],
    dialect: str | None,
) -> int:
    """Say what changed between two models.

    OLD and NEW are folders, archives or graph files, on disk or in git (HEAD~1:models/kws).
    With a range of revisions as OLD (main..branch), it reports every model that changed, was added
    or was removed; NEW is then a path to keep to.

    The exit status is 0 if they are equivalent, 1 if not, and 2 if one cannot be read.
    With --tolerance, 0 means that their inputs and outputs match and their numbers agree.
    """
    atexit.register(gc.freeze)  # else Python's exit searches both models for cycles
    job = _Job(form, everything, run, tolerance, inputs, seed, symbols, dialect)
    try:
        if is_range(old):
            return _report_range(job, changed_models(old, new))
        if new is None:
            raise click.UsageError("give two models, or a range of revisions such as main..HEAD")
        result = job.compare(old, new)
        whole = {"json": result.to_json, "html": result.to_html}
        output = whole[form]() if form in whole else job.render(result)
    except Error as error:
        click.echo(str(error), err=True)
        return TROUBLE
    click.echo(output)
    return job.status(result)


@frozen
class _Job:
    """The options, which apply to each pair of models."""

    form: str
    everything: bool
    run: bool
    tolerance: float | None
    inputs: str | None
    seed: int
    symbols: dict[str, int]
    dialect: str | None

    def open(self, location: str) -> Model:
        return open_files(find_model(location), self.dialect, **loading())

    def compare(self, old: str, new: str) -> Diff:
        with building_trees():
            models = self.open(old), self.open(new)
            result = Diff(*models)
        if self.run or self.inputs or self.tolerance is not None:
            names = [tensor.name for tensor in models[1].elaboration.graph.inputs]
            inputs = named_arrays(self.inputs, names) if self.inputs else None
            result.run_both(inputs, self.seed, self.symbols, self.tolerance)
        return result

    def render(self, result: Diff, room: int = LONGEST_MARKDOWN) -> Any:
        """`room` limits the characters of Markdown."""
        if self.form == "text":
            return result.to_text(self.everything, _in_colour())
        if self.form == "html":
            return result.html_view()
        if self.form == "json":
            return result.to_dict()
        return result.to_markdown(self.everything, room)

    def status(self, result: Diff) -> int:
        if self.tolerance is not None and (run := result.run):
            if run.failure and not run.mismatches:
                return TROUBLE
            return EQUIVALENT if run.agree else DIFFERENT
        if not result.equivalent:
            return DIFFERENT
        return TROUBLE if result.run and result.run.failure else EQUIVALENT


def _report_range(job: _Job, models: list[ChangedModel]) -> int:
    """One model that cannot be read does not hide the others."""
    sections, worst = [range_report.Section(model) for model in models], EQUIVALENT
    for section in sections:
        try:
            worst = max(worst, _fill(section, job, len(sections)))
        except Error as error:
            section.error, worst = str(error), TROUBLE
            if job.form != "text":
                click.echo(section.error, err=True)
    if job.form == "text":
        click.echo(range_report.as_text(sections, _in_colour()))
    elif job.form == "json":
        click.echo(range_report.as_json(sections))
    elif job.form == "html":
        click.echo(range_report.as_html(sections))
    else:
        click.echo(range_report.as_markdown(sections))
    return worst


def _fill(section: range_report.Section, job: _Job, among: int) -> int:
    old, new = section.model.old, section.model.new
    if old and new:
        result = job.compare(old, new)
        section.verdict, section.is_equivalent = report.verdict(result), result.equivalent
        section.body = job.render(result, range_report.markdown_room(among))
        return job.status(result)
    if new:  # a removed model need not be readable, so that a broken one can be deleted
        model = job.open(new)
        section.facts = range_report.describe(model)
        section.body = model_view(model) if job.form == "html" else None
    # An added model has no numbers to keep to, but a removed one has lost its outputs.
    return EQUIVALENT if new and job.tolerance is not None else DIFFERENT


def _in_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")
