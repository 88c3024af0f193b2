"""Storage, with all SQL: verdicts, raw frames, reviews, the audit trail, users and the outbox."""
