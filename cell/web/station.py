"""Everything that the routes share."""

from datetime import datetime

import structlog

from cell.records.audit import append_audit
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.web.access.sessions import Sessions
from cell.web.feed import Feed
from cell.web.link import DaemonLink
from cell.web.messages import Site
from cell.web.viewing.picture_worker import PictureWorker

log = structlog.get_logger()


class Station:
    def __init__(self, site: Site, daemon: DaemonLink) -> None:
        self.site, self.daemon = site, daemon
        self.feed = Feed(daemon, site.data_dir, site.shifts)
        self.sessions = Sessions(site.data_dir, site.settings.session_hours * 3600, site.ticket)
        self.darkroom = PictureWorker()
        # Browsers share cookies among a host's ports, and two cells may run on one PC.
        self.cookie = f"cell-{site.port}"

    def records(self, *, writable: bool = False) -> Records:
        """A connection for one request, so that a long export holds up no other."""
        return Records.open(self.site.data_dir, writable=writable)

    def audit(self, actor: str, action: str, **details: object) -> None:
        with (
            self.records(writable=True) as records,
            records.database.transaction("extend the audit trail") as sql,
        ):
            append_audit(sql, datetime.now().astimezone(), actor, action, details)

    def audit_or_log(self, actor: str, action: str, **details: object) -> None:
        """A full disk must not keep people from signing in, or make a stop look refused."""
        try:
            self.audit(actor, action, **details)
        except StorageError as error:
            log.error("not_audited", actor=actor, action=action, problem=error.problem)
