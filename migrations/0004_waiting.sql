-- Changes that a foreign key or a unique key has rejected while the tables were not all at one
-- position of the stream, as during a copy. Each is written as soon as the rows that it needs are there.
create table tidemark.waiting (
    number       bigint generated always as identity primary key,
    stream       text not null references tidemark.streams on delete cascade,
    -- The name that the streams of one source's partitions share.
    stream_group text not null,
    target       text not null,
    -- The SHA-256 of the row's id as text.
    id_hash      bytea not null,
    -- write, delete, or extra for a row that a repair removes.
    kind         text not null,
    event        bytea not null,
    -- Whether the change is from a walk that may be the first to mask its row.
    masking      boolean not null,
    -- The format of the columns below, and the fingerprint of the mapping that made them.
    mapping      text not null,
    -- The order of the tables and their columns in data, and the number and size of each table's rows.
    layout       text not null,
    sizes        bytea not null,
    id           bytea not null,
    data         bytea not null,
    unique (stream_group, target, id_hash)
);
alter table tidemark.waiting alter data set storage external; -- so that it can be read in parts
create index on tidemark.waiting (stream);
