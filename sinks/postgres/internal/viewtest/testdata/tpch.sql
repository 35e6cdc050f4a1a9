-- The 22 business questions of TPC-H, without their final order by and limit. The tables are in tpch_data_test.go.

-- q01: How much was billed, shipped and returned up to a date?
select return_flag, status, sum(quantity) as quantity, sum(price) as base_price, sum(price * (1 - discount)) as discounted,
       sum(price * (1 - discount) * (1 + tax)) as charged, avg(quantity) as mean_quantity, avg(price) as mean_price,
       avg(discount) as mean_discount, count(*) as lines
from lineitem
where shipped <= date '1996-12-01' - interval '90 days'
group by return_flag, status;

-- q02: Which supplier in a region has the lowest cost for each part of a size and a material?
select s.balance, s.name as supplier, n.name as nation, p.id as part, p.maker, s.address, s.phone, s.comment
from part p, supplier s, partsupp ps, nation n, region r
where ps.part = p.id and ps.supplier = s.id and s.nation = n.id and n.region = r.id
  and p.size = 5 and p.type like '%BRASS' and r.name = 'EUROPE'
  and ps.cost = (select min(ps2.cost)
                 from partsupp ps2, supplier s2, nation n2, region r2
                 where ps2.part = p.id and ps2.supplier = s2.id and s2.nation = n2.id and n2.region = r2.id and r2.name = 'EUROPE');

-- q03: What are a market segment's orders worth that had not been shipped on a date?
select l.order_id, sum(l.price * (1 - l.discount)) as revenue, o.placed, o.ship_priority
from customer c, orders o, lineitem l
where o.customer = c.id and l.order_id = o.id
  and c.segment = 'BUILDING' and o.placed < date '1995-09-15' and l.shipped > date '1995-09-15'
group by l.order_id, o.placed, o.ship_priority;

-- q04: How many of a quarter's orders, by priority, had a line that arrived late?
select o.priority, count(*) as orders
from orders o
where o.placed >= date '1995-07-01' and o.placed < date '1995-07-01' + interval '3 months'
  and exists (select * from lineitem l where l.order_id = o.id and l.promised < l.received)
group by o.priority;

-- q05: What revenue did each nation of a region make in a year from its own customers?
select n.name, sum(l.price * (1 - l.discount)) as revenue
from customer c, orders o, lineitem l, supplier s, nation n, region r
where o.customer = c.id and l.order_id = o.id and l.supplier = s.id and c.nation = s.nation and s.nation = n.id and n.region = r.id
  and r.name = 'EUROPE' and o.placed >= date '1995-01-01' and o.placed < date '1995-01-01' + interval '1 year'
group by n.name;

-- q06: How much more revenue would a year have had without certain discounts?
select sum(price * discount) as revenue
from lineitem
where shipped >= date '1995-01-01' and shipped < date '1995-01-01' + interval '1 year'
  and discount between 0.06 - 0.01 and 0.06 + 0.01 and quantity < 24;

-- q07: What was shipped between two nations, in each direction and year?
select supplier_nation, customer_nation, year, sum(volume) as revenue
from (select n1.name as supplier_nation, n2.name as customer_nation, extract(year from l.shipped) as year,
             l.price * (1 - l.discount) as volume
      from supplier s, lineitem l, orders o, customer c, nation n1, nation n2
      where l.supplier = s.id and l.order_id = o.id and o.customer = c.id and s.nation = n1.id and c.nation = n2.id
        and (n1.name = 'FRANCE' and n2.name = 'GERMANY' or n1.name = 'GERMANY' and n2.name = 'FRANCE')
        and l.shipped between date '1995-01-01' and date '1996-12-31') shipping
group by supplier_nation, customer_nation, year;

-- q08: What share of a region's market for a type of part did one nation have in each year?
select year, sum(case when nation = 'BRAZIL' then volume else 0 end) / sum(volume) as share
from (select extract(year from o.placed) as year, l.price * (1 - l.discount) as volume, n2.name as nation
      from part p, supplier s, lineitem l, orders o, customer c, nation n1, nation n2, region r
      where l.part = p.id and l.supplier = s.id and l.order_id = o.id and o.customer = c.id and c.nation = n1.id
        and n1.region = r.id and s.nation = n2.id
        and r.name = 'EUROPE' and o.placed between date '1995-01-01' and date '1996-12-31' and p.type = 'ECONOMY PLATED STEEL') sales
group by year;

-- q09: What profit did a line of parts make, by the supplier's nation and the year?
select nation, year, sum(amount) as profit
from (select n.name as nation, extract(year from o.placed) as year, l.price * (1 - l.discount) - ps.cost * l.quantity as amount
      from part p, supplier s, lineitem l, partsupp ps, orders o, nation n
      where l.supplier = s.id and ps.supplier = l.supplier and ps.part = l.part and l.part = p.id and l.order_id = o.id
        and s.nation = n.id and p.name like '%green%') profits
group by nation, year;

-- q10: How much revenue was lost to each customer's returns in a quarter?
select c.id, c.name, sum(l.price * (1 - l.discount)) as revenue, c.balance, n.name as nation, c.address, c.phone, c.comment
from customer c, orders o, lineitem l, nation n
where o.customer = c.id and l.order_id = o.id and c.nation = n.id
  and o.placed >= date '1995-07-01' and o.placed < date '1995-07-01' + interval '3 months' and l.return_flag = 'R'
group by c.id, c.name, c.balance, c.phone, n.name, c.address, c.comment;

-- q11: Which parts make up a significant share of the stock of a nation's suppliers?
select ps.part, sum(ps.cost * ps.available) as value
from partsupp ps, supplier s, nation n
where ps.supplier = s.id and s.nation = n.id and n.name = 'GERMANY'
group by ps.part
having sum(ps.cost * ps.available) > (select sum(ps2.cost * ps2.available) * 0.05
                                      from partsupp ps2, supplier s2, nation n2
                                      where ps2.supplier = s2.id and s2.nation = n2.id and n2.name = 'GERMANY');

-- q12: How many urgent and other orders' lines arrived late by two modes of shipping, although they left in time?
select l.mode, sum(case when o.priority = '1-URGENT' or o.priority = '2-HIGH' then 1 else 0 end) as urgent,
       sum(case when o.priority <> '1-URGENT' and o.priority <> '2-HIGH' then 1 else 0 end) as other
from orders o, lineitem l
where l.order_id = o.id and l.mode in ('MAIL', 'SHIP') and l.promised < l.received and l.shipped < l.promised
  and l.received >= date '1995-01-01' and l.received < date '1995-01-01' + interval '1 year'
group by l.mode;

-- q13: How many customers have each number of orders, including none?
select orders, count(*) as customers
from (select c.id, count(o.id)
      from customer c left outer join orders o on o.customer = c.id and o.comment not like '%special%requests%'
      group by c.id) as counted (customer, orders)
group by orders;

-- q14: What percentage of a month's revenue came from parts on promotion?
select 100.00 * sum(case when p.type like 'PROMO%' then l.price * (1 - l.discount) else 0 end) / sum(l.price * (1 - l.discount)) as percentage
from lineitem l, part p
where l.part = p.id and l.shipped >= date '1995-09-01' and l.shipped < date '1995-09-01' + interval '1 month';

-- q15: Which suppliers had the highest revenue in a quarter?
with revenue (supplier, total) as (
    select supplier, sum(price * (1 - discount))
    from lineitem
    where shipped >= date '1995-10-01' and shipped < date '1995-10-01' + interval '3 months'
    group by supplier)
select s.id, s.name, s.address, s.phone, r.total
from supplier s, revenue r
where r.supplier = s.id and r.total = (select max(total) from revenue);

-- q16: How many suppliers without complaints can deliver parts of each brand, type and size?
select p.brand, p.type, p.size, count(distinct ps.supplier) as suppliers
from partsupp ps, part p
where ps.part = p.id and p.brand <> 'Brand#3' and p.type not like 'PROMO POLISHED%' and p.size in (3, 5, 9, 14, 19, 23, 36, 45)
  and ps.supplier not in (select id from supplier where comment like '%Customer%Complaints%')
group by p.brand, p.type, p.size;

-- q17: How much revenue would be lost in a year if small orders for certain parts were no longer taken?
select sum(l.price) / 7.0 as yearly
from lineitem l, part p
where l.part = p.id and p.brand = 'Brand#2' and p.container = 'MED BOX'
  and l.quantity < (select 0.2 * avg(l2.quantity) from lineitem l2 where l2.part = p.id);

-- q18: Which customers have placed an order for a large quantity?
select c.name, c.id as customer, o.id as order_id, o.placed, o.total, sum(l.quantity) as quantity
from customer c, orders o, lineitem l
where o.customer = c.id and l.order_id = o.id
  and o.id in (select order_id from lineitem group by order_id having sum(quantity) > 100)
group by c.name, c.id, o.id, o.placed, o.total;

-- q19: What revenue came from three kinds of part that went by air and were delivered in person?
select sum(l.price * (1 - l.discount)) as revenue
from lineitem l, part p
where (l.part = p.id and p.brand = 'Brand#1' and p.container in ('SM CASE', 'SM BOX') and l.quantity >= 1 and l.quantity <= 1 + 10
       and p.size between 1 and 5 and l.mode in ('AIR', 'AIR REG') and l.instruction = 'DELIVER IN PERSON')
   or (l.part = p.id and p.brand = 'Brand#2' and p.container in ('MED BAG', 'MED BOX') and l.quantity >= 10 and l.quantity <= 10 + 10
       and p.size between 1 and 10 and l.mode in ('AIR', 'AIR REG') and l.instruction = 'DELIVER IN PERSON')
   or (l.part = p.id and p.brand = 'Brand#3' and p.container in ('LG CASE', 'LG BOX') and l.quantity >= 20 and l.quantity <= 20 + 10
       and p.size between 1 and 15 and l.mode in ('AIR', 'AIR REG') and l.instruction = 'DELIVER IN PERSON');

-- q20: Which of a nation's suppliers have more of a certain kind of part than half of what they shipped of it in a year?
select s.name, s.address
from supplier s, nation n
where s.nation = n.id and n.name = 'FRANCE'
  and s.id in (select ps.supplier
               from partsupp ps
               where ps.part in (select id from part where name like 'forest%')
                 and ps.available > (select 0.5 * sum(l.quantity)
                                     from lineitem l
                                     where l.part = ps.part and l.supplier = ps.supplier
                                       and l.shipped >= date '1995-01-01' and l.shipped < date '1995-01-01' + interval '1 year'));

-- q21: How often was each of a nation's suppliers the only late one in a finished order with several suppliers?
select s.name, count(*) as waits
from supplier s, lineitem l1, orders o, nation n
where l1.supplier = s.id and l1.order_id = o.id and s.nation = n.id
  and n.name = 'GERMANY' and o.status = 'F' and l1.received > l1.promised
  and exists (select * from lineitem l2 where l2.order_id = l1.order_id and l2.supplier <> l1.supplier)
  and not exists (select * from lineitem l3 where l3.order_id = l1.order_id and l3.supplier <> l1.supplier and l3.received > l3.promised)
group by s.name;

-- q22: How many customers in certain countries have no orders and more than the average positive balance?
select country_code, count(*) as customers, sum(balance) as balance
from (select substring(c.phone from 1 for 2) as country_code, c.balance
      from customer c
      where substring(c.phone from 1 for 2) in ('13', '31', '23')
        and c.balance > (select avg(balance) from customer where balance > 0.00 and substring(phone from 1 for 2) in ('13', '31', '23'))
        and not exists (select * from orders o where o.customer = c.id)) idle
group by country_code;
