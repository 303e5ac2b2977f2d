"""Render a report as a self-contained HTML file."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from tracker import formatting, messages
from tracker.records import DISCLAIMER
from tracker.reports.content import Report


def create_template_environment() -> Environment:
    """Create a Jinja environment for the report templates, with autoescaping enabled."""
    environment = Environment(
        loader=PackageLoader("tracker.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(formatting=formatting, messages=messages, disclaimer=DISCLAIMER)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment


def render_html(report: Report) -> bytes:
    """Render a report as UTF-8 HTML with inline images, styles and script."""
    template = create_template_environment().get_template("report.html")
    return template.render(report=report).encode()
