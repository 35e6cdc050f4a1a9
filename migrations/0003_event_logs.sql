-- What a stream remembers about its event logs. Under a target's name is the last sequence of each
-- aggregate, and under * are the skipped events that the stream's plan has no room for. A key is a hash.
create table tidemark.log_numbers (
    stream text not null references tidemark.streams on delete cascade,
    name   text not null,
    key    uuid not null,
    number bigint not null,
    primary key (stream, name, key)
) with (fillfactor = 80);
