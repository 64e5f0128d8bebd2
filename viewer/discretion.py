"""What others than the owner are told of an error.

A path may hold spaces and full stops and cannot be cut out, so the whole message is replaced.
"""

import json
import re
from typing import Any

from core.study.people import GUEST, Person, Role

_PATH = re.compile(r"(?<![\w.)+-])/[^\s/]|\b[A-Za-z]:[\\/]|\\\\\w")
_ASK = "The study's owner can see why."
_IN_GENERAL = {
    "SlideError": f"This slide's file cannot be read. {_ASK}",
    "StorageError": "Nothing can be saved now: the disk may be full. Tell the study's owner.",
    "MissingScale": "This slide has no pixel size. An editor can enter it in its details.",
    "NoImage": "This slide has imported features but no image.",
    "NoTissue": "No tissue is left to analyse on this slide.",
    "EncoderError": f"The model's encoder cannot be loaded. {_ASK}",
    "EncoderNotDownloaded": "The model's encoder is not on this machine. The owner can fetch it.",
}


def told(person: Person, message: str, kind: str | None = None, *, opaque: bool = False) -> str:
    """`kind` is the error's class. An `opaque` message may hold anything."""
    # Decoders quote the file's own name, which no pseudonym has replaced.
    opaque |= person == GUEST and kind == "SlideError"
    if person.role == Role.owner or not (opaque or _PATH.search(message)):
        return message
    return _IN_GENERAL.get(kind or "", f"That could not be done. {_ASK}")


def with_errors_told(person: Person, content: bytes) -> bytes:
    """Rewrites the jobs, and Dash's components of class `error`, wherever they are in this JSON."""
    if person.role == Role.owner or not (b'"error_kind":"' in content or b':"error"' in content):
        return content

    def rewrite(fields: dict[str, Any]) -> dict[str, Any]:
        if kind := fields.get("error_kind"):
            # The worker uses real names, and an import's errors quote whatever the owner typed.
            opaque = person == GUEST or kind == "Unexpected" or fields["kind"] == "import"
            fields["error"] = told(person, fields["error"], kind, opaque=opaque)
        elif fields.get("className") == "error" and isinstance(fields.get("children"), str):
            fields["children"] = told(person, fields["children"])
        return fields

    return json.dumps(json.loads(content, object_hook=rewrite), separators=(",", ":")).encode()


def refusal(person: Person, needed: Role) -> str:
    if person == GUEST:
        return "That is not available while the study is being presented."
    return f"Only an {needed.name} may do that."
