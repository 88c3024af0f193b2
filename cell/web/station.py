"""Everything that the routes share."""

import structlog

from cell.records.audit import write_audit
from cell.records.database import local_time
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.web.access.sessions import Sessions
from cell.web.feed import Feed
from cell.web.link import DaemonLink
from cell.web.messages import Site
from cell.web.viewing.picture_worker import PictureWorker

log = structlog.get_logger()


class Station:
    def __init__(self, config: Site, daemon: DaemonLink) -> None:
        self.config, self.daemon = config, daemon
        self.feed = Feed(daemon, config.data_dir, config.shifts)
        self.sessions = Sessions(
            config.data_dir, config.settings.session_hours * 3600, config.ticket
        )
        self.darkroom = PictureWorker()
        # Browsers share cookies among a host's ports, and two cells may run on one PC.
        self.cookie = f"cell-{config.port}"

    def records(self, *, writable: bool = False) -> Records:
        """A connection for one request, so that a long export holds up no other."""
        return Records.open(self.config.data_dir, writable=writable)

    def audit(self, actor: str, action: str, **details: object) -> None:
        with self.records(writable=True) as records:
            write_audit(records.database, local_time(), actor, action, details)

    def audit_or_log(self, actor: str, action: str, **details: object) -> None:
        """A full disk must not keep people from signing in, or make a stop look refused."""
        try:
            self.audit(actor, action, **details)
        except StorageError as error:
            log.error("not_audited", actor=actor, action=action, problem=error.problem)
