import io
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient

from core.errors import MorphoscopeError
from core.results.models import Models
from core.study import users
from core.study.people import Role
from core.study.study import Study
from tests.serving import PASSWORD, TOKEN
from viewer import attempts
from viewer.context import open_context
from viewer.server import create_app
from viewer.site import Site

PUBLIC = "https://lab.example/apps/scope/"
PAGE = {"accept": "text/html"}


@pytest.fixture
def browser(engine, tmp_path, monkeypatch):
    """Opens a browser with no cookies. Ann is an editor, and Bo a viewer."""
    monkeypatch.setattr(users, "HASH_METHOD", "scrypt:1024:8:1")
    engine.study.users.add("Ann", Role.editor, PASSWORD)
    engine.study.users.add("Bo", Role.viewer, PASSWORD)
    with open_context(engine.study, Models(tmp_path / "models"), engine.decoders) as context:
        usual = create_app(context, TOKEN)

        def browser(address="127.0.0.1", site=None, url="http://127.0.0.1:8050"):
            app = create_app(context, TOKEN, site) if site else usual
            return TestClient(app, url, client=(address, 1), follow_redirects=False)

        yield browser


@pytest.fixture
def typed(monkeypatch):
    return lambda text: monkeypatch.setattr(sys, "stdin", io.StringIO(text))


def sign_in(client, name="Ann", password=PASSWORD, **options):
    return client.post("sign-in", data={"name": name, "password": password}, **options)


def role(client):
    return client.get("api/status").json().get("me", {}).get("role")


def test_the_commands_take_effect_on_a_running_server(run, typed, browser, study):
    typed(f"{PASSWORD}\r\n")
    added = run("users", "add", "Zoë Ng", "--password-stdin", "--json").json
    assert added == {"name": "Zoë Ng", "role": "viewer"}
    assert run("users", "list", "--json").json[-1] == added
    client = browser()
    sign_in(client, " ZOE\u0308 ng")
    assert role(client) == "viewer"
    run("users", "role", "zoë ng", "owner")
    assert role(client) == "owner"

    typed("cafe\u0301 au lait 2")
    run("users", "password", "Zoë Ng", "--password-stdin")
    assert role(client) is None
    assert sign_in(client, "Zoë Ng").status_code == 401
    assert sign_in(client, "Zoë Ng", "café au lait 2").status_code == 200

    run("users", "remove", "Zoë Ng")
    study.users.add("Zoë Ng", Role.owner, PASSWORD)
    assert role(client) is None


@pytest.mark.parametrize(
    ("arguments", "password", "reason"),
    [
        (("add", "OWNER"), PASSWORD, "reserved"),
        (("add", "guest"), PASSWORD, "reserved"),
        (("add", "ann "), PASSWORD, "already"),
        (("add", "<script>"), PASSWORD, "cannot name"),
        (("add", "Cy"), "short", "10 to 200"),
        (("password", "Ann"), "", "10 to 200"),
        (("password", "Cy"), PASSWORD, "no account"),
    ],
)
def test_a_bad_account_is_refused(run, typed, study, browser, arguments, password, reason):
    typed(password)
    assert reason in run("users", *arguments, "--password-stdin", status=1).err
    assert [person.name for person in study.users.all()] == ["Ann", "Bo"]


def test_only_hashes_are_stored_and_sessions_outlast_a_restart(study, monkeypatch):
    ann = study.users.add("अनु", Role.editor, PASSWORD)
    secret = study.users.sign_in("अनु", PASSWORD)
    stored = b"".join(path.read_bytes() for path in study.folder.iterdir())
    assert b"scrypt:32768:8:3" in stored
    assert PASSWORD.encode() not in stored
    assert secret.encode() not in stored
    assert Study(study.folder).users.signed_in(secret) == ann
    later = users.time.time() + users.SESSION_S + 1
    monkeypatch.setattr(users.time, "time", lambda: later)
    assert study.users.signed_in(secret) is None


def test_signing_in_leads_back_and_signing_out_ends_the_session(browser):
    client, copy = browser(), browser()
    door = client.get("viewer?slide=a&token=stale", headers=PAGE).headers["location"]
    assert door == "/sign-in?next=viewer%3Fslide%3Da"
    wrong = sign_in(client, '"><script>', headers=PAGE)
    assert "is wrong" in wrong.text
    assert "<script>" not in wrong.text
    assert sign_in(client, "Cy").json() == sign_in(client, "Ann", "wrong").json()
    for page, onward in ("viewer?slide=a", "./viewer?slide=a"), ("//elsewhere.example", "./"):
        assert sign_in(client, params={"next": page}, headers=PAGE).headers["location"] == onward
    assert client.get("api/status", headers={"x-signed-in-as": "Bo"}).status_code == 401
    assert sign_in(client, headers={"origin": "http://elsewhere.example"}).status_code == 403
    copy.cookies.update(client.cookies)
    assert role(copy) == "editor"
    client.post("api/sign-out")
    assert role(client) is role(copy) is None


def test_guessing_is_limited_and_locks_nobody_else_out(browser, monkeypatch):
    ann, stranger = browser("10.0.0.1"), browser("10.0.0.1")
    sign_in(ann)
    with stranger, ThreadPoolExecutor(8) as threads:
        guesses = threads.map(lambda n: sign_in(stranger, "aNN", str(n)).status_code, range(12))
        assert sorted(guesses) == [401] * 5 + [429] * 7
    assert int(sign_in(stranger).headers["retry-after"]) > 0
    assert sign_in(browser("10.0.0.2")).status_code == 200

    sprayed = [sign_in(stranger, f"Nobody {n}").status_code for n in range(16)]
    assert sprayed == [401] * 15 + [429]
    spread = [sign_in(browser(f"10.0.1.{n}"), "Ann", "no").status_code for n in range(26)]
    assert spread == [401] * 25 + [429]
    assert sign_in(ann).status_code == sign_in(browser("10.0.0.2"), "Bo").status_code == 200

    later = attempts.monotonic() + attempts.WINDOW_S
    monkeypatch.setattr(attempts, "monotonic", lambda: later)
    assert sign_in(stranger).status_code == 200


@pytest.mark.parametrize(("peer", "last"), [("127.0.0.1", 401), ("10.0.0.9", 429)])
def test_only_a_local_proxy_is_believed_about_addresses(browser, peer, last):
    client = browser(peer, Site(public_url=PUBLIC), PUBLIC)
    for n in range(6):
        answer = sign_in(client, "Ann", "no", headers={"x-forwarded-for": f"1.1.1.1, 10.0.0.{n}"})
    assert answer.status_code == last


def test_everything_stays_under_the_public_address(browser):
    client = browser(site=Site(public_url="https://LAB.example:443/apps/scope"), url=PUBLIC)
    assert client.get(PUBLIC[:-1] + "?a=1").headers["location"] == "/apps/scope/?a=1"
    assert (
        client.get("models", headers=PAGE).headers["location"] == "/apps/scope/sign-in?next=models"
    )
    answer = sign_in(client, headers={"origin": "https://lab.example"})
    for cookie in answer.headers.get_list("set-cookie"):
        assert {"Secure", "HttpOnly", "Path=/apps/scope/"} <= set(cookie.split("; "))
    links = re.findall(r'(?:src|href)="(?!data:)([^"]+)"', client.get("viewer").text)
    assert any(link.startswith("/apps/scope/_dash-component-suites/") for link in links)
    for link in links:
        assert client.get("https://lab.example" + link if link[0] == "/" else link).is_success
    assert client.get("api/status", headers={"host": "other.example"}).status_code == 400
    assert client.post("api/sign-out", headers={"origin": "http://lab.example"}).status_code == 403


def test_on_a_network_it_answers_to_numbers_but_not_to_strange_names():
    assert Site("0.0.0.0").answers_to("192.168.1.5:8050")
    assert not Site("0.0.0.0").answers_to("rebound.example:8050")
    assert not Site().answers_to("192.168.1.5:8050")


@pytest.mark.parametrize(
    "url", ["", "http://a.example/", "a.example", "https://a/../b", "https://u@a"]
)
def test_a_public_address_is_plain_https(url):
    with pytest.raises(MorphoscopeError, match="HTTPS"):
        Site(public_url=url)


@pytest.mark.parametrize("sharing", [("--host", "0.0.0.0"), ("--public-url", PUBLIC)])
def test_sharing_needs_an_account_and_a_long_token(run, study, monkeypatch, sharing):
    monkeypatch.setattr("viewer.listening.listen", lambda *_: pytest.fail("It listened"))
    assert "users add" in run("serve", *sharing, status=1).err
    study.users.add("Ann", Role.viewer, PASSWORD)
    monkeypatch.setenv("MORPHOSCOPE_TOKEN", "1234")
    assert "MORPHOSCOPE_TOKEN" in run("serve", *sharing, status=1).err
