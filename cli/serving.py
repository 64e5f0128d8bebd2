"""Commands that start the web application."""

import os
import secrets
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from threading import Thread
from typing import Annotated, NamedTuple

from typer import Argument, Option

from cli import options
from cli.batch import working
from cli.output import complain, say
from cli.slides import add_slides
from core.errors import MorphoscopeError
from core.study.following import following
from core.study.jobs import Request
from core.study.study import Study

DEMO_STUDY = Path("demo-study")
DEMO_ENCODER = "dinov2-small"

Port = Annotated[
    int | None, Option(min=0, max=65535, help="Default: 8050, or the next that is free.")
]
Host = Annotated[str, Option(help="Where to listen. Beyond loopback needs an account.")]
PublicUrl = Annotated[
    str | None, Option(help="Where an HTTPS proxy shows it, path included. Needs an account.")
]
Present = Annotated[
    bool, Option("--present", help="For an audience: no edits, no names, no notes on cases.")
]
NoBrowser = Annotated[bool, Option("--no-browser", help="Only print the link.")]


class _How(NamedTuple):
    host: str
    port: int | None
    public_url: str | None
    present: bool
    no_browser: bool


def serve(
    paths: Annotated[
        list[Path] | None, Argument(metavar="PATH", help="Slides or folders to add first.")
    ] = None,
    mpp: options.Mpp = None,
    port: Port = None,
    host: Host = "127.0.0.1",
    public_url: PublicUrl = None,
    present: Present = False,
    no_browser: NoBrowser = False,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
) -> None:
    """Open the study in a browser."""
    how = _How(host, port, public_url, present, no_browser)
    _serve(Study(study_folder), models_folder, how, paths=paths or (), mpp=mpp)


def demo(
    prepare: Annotated[bool, Option("--prepare", help="Finish all the work, then exit.")] = False,
    port: Port = None,
    host: Host = "127.0.0.1",
    public_url: PublicUrl = None,
    present: Present = False,
    no_browser: NoBrowser = False,
    encoder: Annotated[str, Option(help="As for `extract`.")] = DEMO_ENCODER,
    study_folder: Annotated[Path, Option("--study", help="The demo's own folder.")] = DEMO_STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
) -> None:
    """Build a synthetic cohort, analyse it and open it in a browser."""
    study = Study(study_folder)
    if not study.setting("synthetic") and study.slides.all():
        raise MorphoscopeError(
            f"{study.folder} holds a real study, and the demo would add synthetic slides to it. "
            "Give --study a new folder."
        )
    study.set("synthetic", True)
    if prepare:
        _prepare(study, models_folder, encoder)
        return
    arguments = {"models": str(models_folder.resolve()), "encoder": encoder}
    study.jobs.submit(Request("demo", arguments))
    _serve(study, models_folder, _How(host, port, public_url, present, no_browser), page="viewer")


def _prepare(study: Study, models_folder: Path, encoder: str) -> None:
    from core.pipeline.demo import build_demo
    from core.results.models import Models

    with working(study, models_folder) as (engine, progress):
        build_demo(engine, Models(models_folder), encoder, progress)
    say(f"The demo in {study.folder} is ready, and needs no network from now on.")


def _serve(
    study: Study,
    models_folder: Path,
    how: _How,
    *,
    page: str = "",
    paths: Sequence[Path] = (),
    mpp: float | None = None,
) -> None:
    from core.slides.decoders import Decoders
    from viewer.listening import link, listen, own_origin, require_safe, run
    from viewer.site import Site

    site = Site(how.host, how.public_url)
    token = os.environ.get("MORPHOSCOPE_TOKEN") or secrets.token_urlsafe(24)
    require_safe(site, study.users, token)
    if site.on_network and not site.origin:
        complain("Passwords and slides will cross the network unencrypted. See --public-url.")
    # The decoders start first, so that they get ready while Dash is being imported.
    with listen(how.host, how.port) as listener, Decoders(min(4, os.cpu_count() or 1)) as decoders:
        from core.pipeline.supervisor import Supervisor
        from core.results.models import Models
        from viewer.context import open_context
        from viewer.server import create_app

        models = Models(models_folder)
        for failure in add_slides(study, decoders, paths, mpp=mpp)[1]:
            complain(failure)
        with (
            open_context(study, models, decoders, presenting=how.present) as context,
            following(study, decoders),
            Supervisor(study, models),
        ):
            app = create_app(context, token, site)
            address = link(listener, site, page, token)
            print(f"Morphoscope is at {address}")
            if site.origin:
                print(f"The proxy should pass requests to {own_origin(listener)}")
            if study.users.exist():
                print("That link is the owner's. Others leave out the token, and sign in.")
            print("Press Ctrl-C to stop it.", flush=True)
            if not how.no_browser:
                Thread(target=webbrowser.open, args=[address], daemon=True).start()
            run(app, listener)
