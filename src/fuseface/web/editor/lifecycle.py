"""Starting and stopping a review. It needs no FastAPI, so detection can run during that import."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from fuseface.web.editor.analysis import Analyzer
from fuseface.web.editor.export import Exporter
from fuseface.web.editor.session import ReviewOptions, ReviewSession

TOKEN_BYTE_COUNT = 24


@dataclass
class Review:
    """A running review."""

    session: ReviewSession
    analyzer: Analyzer
    exporter: Exporter
    token: str
    launch_code: str | None
    """Exchanged for `token` once. Other users can read the browser's command line, so the URL
    that is passed there has this instead."""


@contextmanager
def open_review(options: ReviewOptions) -> Iterator[Review]:
    """Load the review and start its background work. On exit, stop it and save the results."""
    with ExitStack() as stack:
        with options.create_runner():  # Invalid options fail before the result file is created.
            pass
        session = stack.enter_context(closing(ReviewSession(options)))
        stack.callback(session.save_results)
        analyzer = Analyzer(session)
        stack.callback(analyzer.stop)
        analyzer.start()
        exporter = Exporter(session, analyzer.is_detection_finished)
        stack.callback(exporter.cancel)
        token, launch_code = (secrets.token_urlsafe(TOKEN_BYTE_COUNT) for _ in range(2))
        yield Review(session, analyzer, exporter, token, launch_code)
