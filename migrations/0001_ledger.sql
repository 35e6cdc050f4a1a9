-- A stream's lease, timed by this server's clock. Only single statements write it, so a process
-- that freezes cannot keep it locked.
create table tidemark.streams (
    name       text primary key,
    epoch      bigint not null,
    owner      text not null,
    expires_at timestamptz not null,
    report     json not null
);

-- A lane's checkpoint. A span's transaction locks this row first and updates it last.
-- Lane 0 exists from the first lease on, with no state until the stream has started.
create table tidemark.lanes (
    stream text not null references tidemark.streams on delete cascade,
    lane   integer not null,
    epoch  bigint not null,
    state  json,
    primary key (stream, lane)
) with (fillfactor = 20);

-- What a policy or an operator let a stream pass over.
create table tidemark.gaps (
    stream text not null references tidemark.streams on delete cascade,
    id     bigint generated always as identity,
    gap    json not null,
    primary key (stream, id)
);
