-- Who may sign in to the operator station. Names are in lower case.
CREATE TABLE accounts (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL CHECK (role IN ('operator', 'quality', 'admin')),
    password_hash TEXT NOT NULL
) STRICT;
