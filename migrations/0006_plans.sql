-- A stream's plan, if it is too large to store again with every checkpoint. Its lanes then have its digest in its place.
create table tidemark.plans (
    stream text primary key references tidemark.streams on delete cascade,
    plan   json not null
);
