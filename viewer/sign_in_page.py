"""The one page that a stranger sees. It loads nothing, since everything else is guarded."""

from html import escape

from starlette.responses import HTMLResponse, Response

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sign in to Morphoscope</title>
<link rel="icon" href="data:,">
<style>
:root { color-scheme: dark; }
body { background: #14171c; color: #e8eaee; font: 15px/1.5 system-ui, sans-serif; }
main { background: #1c2027; border: 1px solid #323945; border-radius: 10px; margin: 16vh auto 0;
       max-width: 21em; padding: 28px 32px 14px; }
h1 { font-size: 22px; margin: 0 0 18px; }
label { display: block; margin-bottom: 14px; }
input, button { border-radius: 6px; box-sizing: border-box; font: inherit; margin-top: 4px;
                padding: 8px 10px; width: 100%; }
input { background: #14171c; border: 1px solid #6b7585; color: inherit; }
button { background: #1f6fd6; border: 0; color: #fff; cursor: pointer; font-weight: 600; }
p { color: #a3abb9; font-size: 13.5px; }
[role=alert] { color: #ff8f80; }
</style>
<main>CONTENT</main>
</html>"""

_LOCKED = """<h1>Morphoscope is locked</h1>
<p>Open the link that it printed when it started. The link ends in <code>?token=…</code>,
and is new at each start.</p>"""


def locked_page() -> Response:
    return _page(_LOCKED, 401)


def sign_in_page(name: str = "", problem: str = "", status: int = 200) -> Response:
    """The form has no action, so it goes to the page's own address, `next` included."""
    focus = ("", "autofocus") if name else ("autofocus", "")
    form = f"""<h1>Morphoscope</h1>
<form method="post">
<label>Name <input name="name" value="{escape(name)}" autocomplete="username"
  autocapitalize="none" required {focus[0]}></label>
<label>Password <input name="password" type="password" autocomplete="current-password"
  required {focus[1]}></label>
<p role="alert">{escape(problem)}</p>
<button>Sign in</button>
</form>
<p>The study's owner gives out accounts and new passwords.</p>"""
    return _page(form, status)


def _page(content: str, status: int) -> Response:
    return HTMLResponse(_PAGE.replace("CONTENT", content), status, {"cache-control": "no-store"})
