"""What one server process is made of."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rlvitals_server.db.database import Database
from rlvitals_server.rules.config import RuleBook, load_rule_book
from rlvitals_server.settings import Settings


@dataclass
class Services:
    settings: Settings
    database: Database
    rule_book: RuleBook
    clock: Callable[[], float] = field(default=time.time)
    outbox_changed: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def open(cls, settings: Settings) -> "Services":
        rule_book = load_rule_book(settings.rules)
        return cls(settings, Database.open(settings.db), rule_book)
