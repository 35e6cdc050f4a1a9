-- Queries as people write them, over the tables in shop_test.go. A view is full if its name begins with full_.

-- star: All columns, of which one has a name that needs quotes and values too long for an index.
select o.*, c.tag as "Customer's tag" from public.orders o left join customers c on c.id = o.ref order by o.id;

-- merged: Columns that a join merges.
select id, ref, count(*) from customers full join visits using (id, ref) group by 1, 2;

-- natural_join: A natural join of subqueries with renamed columns.
select * from (select id, tag from customers) c (customer, name) natural join (select ref as customer, id from orders) o;

-- crossed: A cross join with a total.
select o.id, o.qty * 100.0 / nullif(t.qty, 0) as percentage from orders o cross join (select sum(qty) as qty from orders) t;

-- nested_documents: Lists inside lists.
select c.id, coalesce((select jsonb_agg(jsonb_build_object('id', o.id, 'price', o.price, 'items',
                           (select jsonb_agg(to_jsonb(i) - 'Extra' order by i.position) from items i where i.parent_id = o.id)) order by o.id)
                       from orders o where o.ref = c.id), '[]') as orders
from customers c;

-- plain_json: A column whose type has no equality.
select c.id, json_agg(json_build_object('id', o.id, 'tag', o.tag) order by o.id) filter (where o.id is not null) as orders
from customers c left join orders o on o.ref = c.id group by c.id;

-- dependent: Columns that depend on the grouped primary key.
select c.id, c.tag, c.price, count(o.id) as orders, array_agg(o.price order by o.id) as prices
from customers c left join orders o on o.ref = c.id group by c.id;

-- array_subquery: An array from a subquery.
select o.id, array(select i.tag from items i where i.parent_id = o.id order by i.position) as tags from orders o;

-- monthly: Groups by the alias of an expression that depends on the time zone.
select date_trunc('month', placed) as month, placed::date as day, count(*), max(placed) - min(placed) as spread,
       sum(placed - timestamptz '2026-01-01Z') as age, round(avg(qty), 2) as qty
from orders group by month, day;

-- long_keys: Groups by long values.
select "Extra", "Extra" ->> 'long' as long, count(*) from items group by 1, 2;

-- long_join: A join on long values.
select c.id, o.id as order_id from customers c join orders o on o."Extra" ->> 'long' = c."Extra" ->> 'long';

-- labels: A function in the from clause.
select label, count(*), count(distinct o.id) as orders
from orders o, jsonb_array_elements_text(o."Extra" -> 'labels') label group by label;

-- numbered_labels: A function with ordinality, on the nullable side.
select c.id, l.label, l.n from customers c left join lateral jsonb_array_elements_text(c."Extra" -> 'labels') with ordinality l (label, n) on true;

-- units: A function that returns a set in the select list.
select id, generate_series(1, qty) as unit from orders;

-- buckets: A list of values, joined by a range.
select b.name, count(o.id) from (values ('few', -1, 1), ('many', 2, 9)) b (name, low, high) left join orders o on o.qty between b.low and b.high
group by b.name;

-- latest: The first row of each group.
select distinct on (ref) ref, id, tag from orders order by ref, placed desc nulls last, id;

-- top_two: A filter on a rank.
select * from (select ref, id, row_number() over (partition by ref order by qty desc, id) as place from orders) r where place <= 2;

-- two_windows: Windows with different partitions, one of them named.
select id, sum(qty) over w as running, count(*) over (partition by tag) as alike from orders window w as (partition by ref order by id);

-- shares: A window over groups.
select ref, tag, sum(qty), sum(sum(qty)) over (partition by ref) as of_customer from items group by ref, tag;

-- statistics: Other aggregates.
select ref, percentile_cont(0.5) within group (order by qty) as median, mode() within group (order by tag) as usual, stddev(qty),
       bool_and(qty > 0), bit_or(qty), jsonb_object_agg(parent_id || '.' || position, price) as prices
from items group by ref;

-- flags: Subqueries as values.
select c.id, exists (select from orders o where o.ref = c.id) as ordered, c.qty in (select qty from visits) as seen,
       case when c.tag = 'a' then (select o.tag from orders o where o.id = c.ref) end as tag
from customers c;

-- subquery_in_on: A subquery in an outer join's condition.
select c.id, o.id as last_order from customers c left join orders o on o.id = (select max(id) from orders where ref = c.id);

-- subquery_in_aggregate: Subqueries in an aggregate and in a group's key.
select (select c.tag from customers c where c.id = o.ref) as tag, sum((select count(*) from items i where i.parent_id = o.id)) as items
from orders o group by 1;

-- shadowed: A CTE with a table's name, and one that reads it.
with orders as (select ref, sum(qty) as qty from orders group by ref), best as (select max(qty) as qty from orders)
select o.ref from orders o join best using (qty);

-- constants: Constants as keys and in a union, and text that looks like SQL.
select 'it''s $1 %s $$ \' as kind, count(*) from orders group by 1 union all select 'none', 0 union all select tenant, id from visits;

-- whole_rows: A reference to a whole row.
select o.id, to_jsonb(c) as customer from orders o join customers c on c.id = o.ref;

-- rows_counted: No column is read.
select count(*) from items;

-- collated: A collation in a key and in a comparison.
select tag collate "C" as tag, max(tenant collate "C") from visits group by 1;

-- on_views: A view on two views.
select l.ref, l.tag, t.place from latest l full join top_two t on t.id = l.id;

-- full_top: A limit.
select id, qty from orders order by qty desc nulls last, id limit 3;

-- full_chain: Recursion.
with recursive chain (id, root) as (select id, id from customers union select c.id, chain.root from customers c join chain on c.ref = chain.id)
select root, count(*) from chain group by root;

-- full_cube: Grouping sets, which repeat rows.
select ref, tag, count(*) from items group by cube (ref, tag);

-- full_sets: Set operations.
select qty from items except all select qty from orders intersect select qty from customers;

-- full_on_views: A window without a partition, over a view and a full view.
select t.id, rank() over (order by t.qty), to_json(l.tag) from full_top t left join latest l on l.id = t.id;
