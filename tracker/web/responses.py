"""HTTP responses: rendered HTML pages, and the JSON result of an action."""

from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import ChoiceLoader, PackageLoader
from pydantic import BaseModel

from tracker.records import Side
from tracker.reports.html import create_template_environment
from tracker.web.remedies import append_remedy


class Link(NamedTuple):
    """A hyperlink that is shown with an action's messages."""

    text: str
    url: str


class UndoRequest(NamedTuple):
    """The POST request that undoes an action."""

    path: str
    number: int  # the id of the correction or photograph


class ActionResponse(BaseModel):
    """The result of an action, which `static/forms.js` displays."""

    messages: list[str]
    tone: Literal["done", "held", "failed"] = "done"
    redirect_url: str | None = None  # the page that shows the messages, if not the current page
    link: Link | None = None
    undo: UndoRequest | None = None


def build_patient_url(patient: str, eye: Side | None = None) -> str:
    """Return the relative URL of a patient's page."""
    query = {"patient": patient}
    if eye:
        query["eye"] = eye
    return f"/patient?{urlencode(query)}"


_templates = create_template_environment()
_templates.globals.update(append_remedy=append_remedy, build_patient_url=build_patient_url)
_templates.loader = ChoiceLoader([PackageLoader("tracker.web"), PackageLoader("tracker.reports")])


def render_page(
    request: Request, template_name: str, status_code: int = 200, **context: Any
) -> HTMLResponse:
    """Render a template for the current account.

    Parameters
    ----------
    request
        Supplies the template's `account` and `has_role`.
    template_name
        A file in the `templates` directory.
    status_code
        The response's HTTP status.
    **context
        Template variables. `formatting`, `messages` and `disclaimer` are reserved for globals.
    """
    account = getattr(request.state, "account", None)

    def has_role(role: str) -> bool:
        # If the database has no accounts, the token's holder has every role.
        return account is None or account.has_role(role)

    template = _templates.get_template(template_name)
    html = template.render(account=account, has_role=has_role, **context)
    return HTMLResponse(html, status_code)


def is_page_request(request: Request) -> bool:
    """Return whether `request` is a browser navigation, as opposed to a script's request."""
    return "text/html" in request.headers.get("accept", "")


def build_error_response(request: Request, status_code: int, message: str) -> Response:
    """Return an error page for a browser navigation, and otherwise a failed `ActionResponse`."""
    if is_page_request(request):
        return render_page(request, "error.html", status_code, message=message)
    body = ActionResponse(messages=[message], tone="failed")
    return JSONResponse(body.model_dump(), status_code)
