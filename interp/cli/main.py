"""`interp-run`: flags, then settings, then an experiment, then its folder.

Anything slow to import is imported inside its command, so that help answers at once.
"""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import click

import interp
from interp.cli import terminal
from interp.cli.flags import flags, given
from interp.cli.instructions import instructions
from interp.cli.output import new_folder, show
from interp.errors import InterpError
from interp.experiments.check.settings import CheckSettings
from interp.experiments.study.settings import CompareSettings, StudySettings
from interp.experiments.sweep.settings import SweepSettings
from interp.settings.causal import CausalSettings, KnockoutSettings, PatchSettings
from interp.settings.experiments import (
    AttentionSettings,
    InsideSettings,
    LayerSimSettings,
    ProbeSettings,
)
from interp.settings.output import FigureChoice
from interp.settings.prompts import PromptSettings

_SOME_CELLS_FAILED = _SOME_PARTS_FAILED = _LAYOUTS_DIFFER = 3


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="interp-compose")
def cli() -> None:
    """Study how language models compose skills in context."""


@cli.command()
@click.option("--task", metavar="TEXT", help="Check one task or .toml file, and show each kind.")
def tasks(task: str | None) -> None:
    """List the tasks, with a composite example of each."""
    from interp.dataset.catalogue import definition, task_names
    from interp.dataset.sampling.sampler import example_of

    if task is None:
        rows = [[name, *example_of(definition(name), "composite")] for name in task_names()]
    else:
        chosen = definition(task)
        rows = [[kind, *example_of(chosen, kind)] for kind in chosen.shapes]
    terminal.table(["task" if task is None else "kind", "input", "output"], rows)


@cli.command(params=flags(PromptSettings))
@click.option("--out", type=Path, metavar="FILE", help="Write JSON Lines here, a line per query.")
@click.option("--overwrite", is_flag=True, help="Replace that file if it exists.")
def prompts(out: Path | None, overwrite: bool, **options: Any) -> None:
    """Print the contexts and queries of a task or of your file, or write them to a file."""
    from interp.dataset.catalogue import sample_episodes
    from interp.dataset.episode import to_flat_records
    from interp.dataset.files.own_prompts import doubts
    from interp.runs.atomic import replacing
    from interp.runs.jsonl import write_lines

    settings = PromptSettings.of(**given(options))
    episodes = sample_episodes(settings)
    for doubt in doubts(episodes) if settings.prompts else ():
        terminal.complain("Warning", doubt)
    if out is None:
        for number, episode in enumerate(episodes):
            terminal.say(f"--- context {number} ---\n{episode.context}--- queries ---")
            for query in episode.queries:
                answers = f": {' | '.join(query.answers)}" if query.answers else ""
                terminal.say(f"{query.text}  [{query.kind}{answers}]\n")
        return
    if out.exists() and not (overwrite and out.is_file()):
        raise InterpError(f"{out} already exists. Choose another name, or --overwrite a file.")
    records = to_flat_records(episodes)
    with replacing(out) as draft:
        write_lines(records, draft)
    terminal.say(f"Wrote {len(records)} prompts to {out}")


def _add_experiment(
    command: str, settings: type[InsideSettings | CausalSettings], summary: str
) -> None:
    def run(**options: Any) -> None:
        from interp.dataset.catalogue import check_early
        from interp.runs.folder import check_destination

        options = {"out": new_folder(command), **given(options)}
        # The experiment checks these too, but only after seconds of importing torch.
        chosen = settings.of(**options)
        check_early(chosen)
        folder = Path(options["out"]).expanduser()
        check_destination(folder, chosen.overwrite)
        show(getattr(interp, command.replace("-", "_"))(**options)._run, folder)

    epilog = f"Without --out, the run is saved as runs/{command}-DATE-TIME-PID."
    cli.command(command, params=flags(settings), help=summary, epilog=epilog)(run)


_add_experiment("layer-sim", LayerSimSettings, "Compare the queries' activations in every layer.")
_add_experiment("attention", AttentionSettings, "Measure which examples the queries attend to.")
_add_experiment("probe", ProbeSettings, "Train linear probes for the query's kind, with controls.")
_add_experiment("knockout", KnockoutSettings, "Block attention to examples, and see what changes.")
_add_experiment("patch", PatchSettings, "Copy activations between runs, steer, and apply a lens.")


@cli.command(
    params=flags(SweepSettings),
    epilog="Each axis takes a list, as in --k 2,10,30. Run the same command again to resume. "
    f"The exit code is {_SOME_CELLS_FAILED} if some cells failed.",
)
def sweep(**options: Any) -> int:
    """Score the model's answers over a grid of prompts."""
    options = given(options)
    # A config file may name the folder. Figures need one, so they are checked once it is known.
    folder = SweepSettings.of(**options | {"figures": None}).out or new_folder("sweep")
    run = interp.sweep(**{**options, "out": folder})._run
    if run.command == "sweep-plan":
        show(run, None)
        return 0
    show(run, folder)
    return _SOME_CELLS_FAILED if any(run.tables["cells"]["error"]) else 0


@cli.command(
    params=flags(StudySettings),
    epilog="Each part is saved as a run folder inside the study's, as soon as it ends. "
    f"The exit code is {_SOME_PARTS_FAILED} if some parts failed.",
)
def study(**options: Any) -> int:
    """Answer five questions about a model and a task, in one report."""
    from interp.dataset.catalogue import definition
    from interp.runs.folder import check_destination

    options = {"out": new_folder("study"), **given(options)}
    settings, folder = StudySettings.of(**options), Path(options["out"]).expanduser()
    with warnings.catch_warnings(action="ignore"):
        definition(settings.task)
    check_destination(folder, settings.overwrite)
    run = interp.study(**options)._run
    show(run, folder)
    return _SOME_PARTS_FAILED if any(run.tables["summary"]["error"]) else 0


@cli.command(
    params=flags(CompareSettings),
    epilog="A study's parts are run folders too, such as STUDY/probe.",
)
@click.argument("runs", nargs=-1, type=Path, metavar="RUN RUN ...")
def compare(runs: tuple[Path, ...], **options: Any) -> None:
    """Overlay saved runs of one kind, without the model."""
    options = {"out": new_folder("compare"), **given(options)}
    show(interp.compare(*runs, **options)._run, Path(options["out"]).expanduser())


@cli.command(
    params=flags(CheckSettings),
    epilog=f"The exit code is {_LAYOUTS_DIFFER} if commands would use tree, and it differs.",
)
def check(**options: Any) -> int:
    """Compare the fast tree layout with the plain one, on your model and device."""
    settings = CheckSettings.of(**given(options))
    from interp.experiments.check.run import check

    found = check(settings.model, settings)
    if len(found.table):
        rows = [[name, f"{value:.1e}"] for name, value in found.table.itertuples(index=False)]
        terminal.table(["quantity", "largest relative difference"], rows)
    for note in found.notes:
        terminal.say(note)
    return 0 if found.safe else _LAYOUTS_DIFFER


@cli.command(params=flags(FigureChoice))
@click.argument("folder", type=Path)
def report(folder: Path, **options: Any) -> None:
    """Draw a saved run's report again, without the model."""
    from interp.report.saving import export_figures, pages
    from interp.runs.atomic import replacing
    from interp.runs.folder import REPORT, read_run

    formats, run = FigureChoice.of(**given(options)).figures, read_run(folder)
    for part, page in pages(run).items():
        with replacing(folder / part / REPORT) as draft:
            draft.write_text(page, "utf-8")
    if formats:
        export_figures(run, folder, formats)
    for warning in run.warnings:
        terminal.complain("Warning", warning)
    show(run, folder)


cli.add_command(instructions)


def main(arguments: list[str] | None = None) -> int:
    """Run the command. A mistake gives one line and a non-zero exit code, never a traceback."""
    # The libraries log retries and advice at length, around what we say in one line.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: terminal.complain("Warning", message)
        try:
            return cli.main(arguments, "interp-run", standalone_mode=False) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.ClickException as error:
            terminal.complain("Error", error.format_message())
            return error.exit_code
        except InterpError as error:
            terminal.complain("Error", error)
            return 1
        except click.Abort:
            terminal.complain("Interrupted", "no half-written run is left.")
            return 130
