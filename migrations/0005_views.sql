-- A view that the sink keeps, or whose table it has once made.
create table tidemark.views (
    -- A digest of the table's qualified name. The names of the view's triggers and functions have it.
    key          text primary key,
    -- The name that the streams of one source's partitions share.
    stream_group text not null,
    kept         boolean not null,
    -- A view has a higher rank than those that it reads.
    rank         integer not null default 0,
    -- The fingerprint of the definition with which the view was filled.
    mapping      text not null,
    -- The function that applies the captured changes. A view that is computed whole has none.
    upkeep       text,
    -- The column list of each temporary table that this function needs, by the table's name.
    temp_tables  json not null default '{}',
    -- For each table that the view depends on, the arguments and the result of view_table_digest when it was filled.
    watched      json not null default '[]',
    record       json not null,
    plan         json not null,
    refreshed_at timestamptz not null default clock_timestamp()
);

-- Each row says that a view lacks a change. Writers only add rows, so they never wait for each other or for a refresh.
create table tidemark.view_marks (
    key    text not null,
    reason text not null
);
create index on tidemark.view_marks (key);
alter table tidemark.view_marks replica identity full; -- for a publication of all tables

-- The trigger function for a write that is not captured. Its argument is the view's key. It runs as its owner, so that
-- a user who may write the table needs no privilege in this schema.
create function tidemark.mark_view() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $function$
declare
    marked text := coalesce(current_setting('tidemark.marked_views', true), '');
begin
    if strpos(marked, tg_argv[0]) > 0 then
        return null;
    end if;
    perform set_config('tidemark.marked_views', marked || ' ' || tg_argv[0], true);
    -- The sink's own transactions lock a mark that exists, so that marks do not pile up between two refreshes.
    -- A refresh leaves the marks that are locked.
    if current_setting('tidemark.kept_views', true) <> '' then
        perform from tidemark.view_marks where key = tg_argv[0] limit 1 for update skip locked;
        if found then
            return null;
        end if;
    end if;
    -- A snapshot that lasts for the whole transaction may not show that the view is kept by now.
    insert into tidemark.view_marks
    select tg_argv[0], format('the table %s was %s', tg_relid::regclass,
                              case tg_op when 'TRUNCATE' then 'truncated' else 'written by a transaction that does not keep the view' end)
    where current_setting('transaction_isolation') <> 'read committed'
       or exists (select from tidemark.views where key = tg_argv[0] and kept);
    return null;
end
$function$;

-- A digest of the catalog's rows for a table's partitions, and for some of its columns and triggers. NULL stands for all the
-- columns. Such a row gets a new xmin whenever it is changed, but not from VACUUM or ANALYZE.
create function tidemark.view_table_digest(name text, columns text[], triggers text[]) returns text
language plpgsql stable set jit = off set plan_cache_mode = force_generic_plan as $function$
declare
    root oid := to_regclass(name);
    tree oid[] := array[root];
    level oid[] := tree;
begin
    loop
        level := array(select inhrelid from pg_inherits where inhparent = any(level));
        exit when level = '{}';
        tree := tree || level;
    end loop;
    return md5(array(
        select xmin::text from pg_attribute where attrelid = root and attnum > 0 and (columns is null or attname = any(columns))
        union all select xmin::text from pg_trigger where tgrelid = any(tree) and tgname = any(triggers)
        union all select xmin::text from pg_inherits where inhparent = any(tree) order by 1)::text);
end
$function$;

-- Says which of a view's watched tables has changed since the view was filled, or returns NULL.
create function tidemark.view_damage(watched json) returns text language plpgsql stable as $function$
begin
    return (
        select format(case when to_regclass(w.name) is null then 'the table %s was dropped or renamed'
                           else 'the columns, the partitions or the triggers of the table %s have changed' end, w.name)
        from json_to_recordset(watched) w (name text, columns text[], triggers text[], digest text)
        where tidemark.view_table_digest(w.name, w.columns, w.triggers) <> w.digest limit 1);
end
$function$;

-- Makes this transaction keep the group's incremental views, except those that are stale or damaged. Their keys go into the
-- setting tidemark.kept_views, which their triggers read. Such transactions take turns.
create function tidemark.begin_views(of_group text, take_turn boolean) returns void language plpgsql as $function$
declare
    keys text := 'views:';
    v record;
    t record;
begin
    if take_turn or exists (select from tidemark.views where stream_group = of_group and kept and upkeep is not null) then
        perform pg_advisory_xact_lock(hashtextextended('tidemark views of ' || of_group, 0));
        for v in select key, temp_tables, watched from tidemark.views
                 where stream_group = of_group and kept and upkeep is not null
                   and not exists (select from tidemark.view_marks m where m.key = views.key) loop
            continue when tidemark.view_damage(v.watched) is not null;
            for t in select format('pg_temp.%I', key) as name, value as columns from json_each_text(v.temp_tables) loop
                if to_regclass(t.name) is null then
                    execute format('create table %s (%s)', t.name, t.columns);
                    -- A user's trigger may write an input as another role. No other session can reach the table.
                    execute format('grant insert on %s to public', t.name);
                end if;
            end loop;
            keys := keys || ' ' || v.key;
        end loop;
    end if;
    perform set_config('tidemark.kept_views', keys, true);
end
$function$;

-- Applies the captured changes to the views that this transaction keeps. If a view's query fails on the data, that is an
-- error only if the view's key and mapping are in rejecting. Otherwise the view becomes stale.
create function tidemark.keep_views(rejecting text[]) returns void language plpgsql as $function$
declare
    v record;
    name text;
begin
    for v in select key, mapping, upkeep, temp_tables from tidemark.views
             where strpos(current_setting('tidemark.kept_views', true), key) > 0 order by rank, key loop
        begin
            execute 'select ' || v.upkeep;
        exception when cardinality_violation or data_exception or integrity_constraint_violation or program_limit_exceeded
                    or plpgsql_error or sql_routine_exception or external_routine_exception
                    or undefined_table or undefined_column or undefined_function then
            if v.key || ' ' || v.mapping = any(rejecting) and sqlstate not like '42%' then
                raise;
            end if;
            insert into tidemark.view_marks values (v.key, 'its upkeep has failed with SQLSTATE ' || sqlstate);
            perform set_config('tidemark.kept_views', replace(current_setting('tidemark.kept_views'), v.key, ''), true);
            for name in select json_object_keys(v.temp_tables) loop
                execute format('truncate pg_temp.%I', name);
            end loop;
        end;
    end loop;
end
$function$;
