"""Working through slides from the command line."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cli.output import TerminalProgress, finish, say
from cli.slides import follow
from core.errors import EncoderError, MorphoscopeError
from core.study.slides import Slide
from core.study.study import Study

if TYPE_CHECKING:
    from distributed import Client

    from core.pipeline.cluster_jobs import Job
    from core.pipeline.engine import Engine


@contextmanager
def working(
    study: Study, models_folder: Path | None = None
) -> Iterator[tuple["Engine", TerminalProgress]]:
    from core.pipeline.engine import Engine

    runtimes = models_folder and models_folder.resolve()
    with Engine(study, download=True, runtimes=runtimes) as engine, TerminalProgress() as progress:
        yield engine, progress


def connected(address: str | None) -> AbstractContextManager["Client | None"]:
    if address is None:
        return nullcontext()
    if not (find_spec("distributed") and find_spec("cryptography")):
        raise MorphoscopeError(
            "--cluster needs Dask distributed, an optional extra. In Morphoscope's folder, run "
            '`pip install ".[cluster]"`, here and for the workers.'
        )
    from core.pipeline.cluster_client import connect

    return connect(address)


def results_of(
    job: "Job",
    slides: Sequence[Slide],
    engine: "Engine",
    client: "Client | None",
    progress: TerminalProgress,
) -> Callable[[Slide], dict[str, Any]]:
    """Gives a slide's result or raises its error. A cluster does all the work beforehand."""
    if client is None:
        engine.ahead.expect(slides)
        return lambda slide: job(engine, slide, progress)
    from core.pipeline.cluster import run_slides

    outcomes = run_slides(client, engine, job, slides, progress)

    def result(slide: Slide) -> dict[str, Any]:
        if isinstance(outcome := outcomes[slide.id], MorphoscopeError):
            raise outcome
        return outcome

    return result


def chosen_slides(study: Study, names: Sequence[str] | None, failures: list[str]) -> list[Slide]:
    unreadable = follow(study).unreadable
    every = [] if names else study.slides.all()
    slides = [slide for slide in every if slide.is_he]
    if odd := [slide.name for slide in every if not slide.brightfield]:
        say(f"Left out as not brightfield colour: {len(odd):,} of the images, such as {odd[0]}.")
    for name in dict.fromkeys(names or ()):
        try:
            slides.append(study.slides.find(name))
        except MorphoscopeError as error:
            failures.append(str(error))
    failures += [unreadable[slide.id] for slide in slides if slide.id in unreadable]
    if not (slides := [slide for slide in slides if slide.id not in unreadable]):
        finish(failures or [f"{study.folder} has no H&E slides. Use `morphoscope add FOLDER`."])
    return slides


def for_each(
    slides: Sequence[Slide],
    work: Callable[[Slide], dict[str, Any]],
    progress: TerminalProgress,
    failures: list[str],
) -> list[dict[str, Any]]:
    """A slide fails alone; an encoder that fails would fail them all, so it ends the run."""
    rows = []
    for place, slide in enumerate(slides, start=1):
        progress.subject = f"{place}/{len(slides)} {slide.name[:30]}"
        try:
            rows.append(work(slide))
        except EncoderError as error:
            failures.append(f"Stopped at {slide.name}. {error}")
            break
        except MorphoscopeError as error:
            failures.append(str(error))
    return rows
