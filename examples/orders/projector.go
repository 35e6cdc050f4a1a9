package main

import (
	"cmp"
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// Customer is a document of the collection customers.
type Customer struct {
	Name string `bson:"name" json:"name"`
}

// Order is a document of the collection orders.
type Order struct {
	Customer bson.ObjectID `bson:"customer" json:"customer"`
	Cents    int64         `bson:"cents" json:"cents"`
}

const tables = `
create table customers (id text primary key, name text not null);
create table order_summary (id text primary key, customer_id text not null, customer_name text, cents bigint not null);
create index orders_of_customer on order_summary (customer_id);
create table revenue (cents bigint not null);
insert into revenue values (0)`

// One name makes the two one target, which is copied and rebuilt as a whole. Each reads what the other
// writes, so the stream must keep its default of one lane.
var summary = []postgres.Projector{
	postgres.Project("customers", projectCustomer, postgres.Named("summary")),
	postgres.Project("orders", projectOrder, postgres.Named("summary"), postgres.Version(1), postgres.Tables(tables)),
}

// projectCustomer also sets the customer's name on any orders that arrived before the customer.
func projectCustomer(ctx context.Context, tx postgres.Tx, c pipeline.Change[Customer]) error {
	if _, err := tx.Exec(ctx, `delete from customers where id = $1`, c.Key); err != nil {
		return err
	}
	var name *string
	if customer := cmp.Or(c.Document, c.Survivor); customer != nil {
		name = &customer.Name
		if _, err := tx.Exec(ctx, `insert into customers values ($1, $2)`, c.Key, name); err != nil {
			return err
		}
	}
	_, err := tx.Exec(ctx, `update order_summary set customer_name = $2 where customer_id = $1`, c.Key, name)
	return err
}

// projectOrder takes the order's last state out and puts its new one in, which is right for every op, a
// copy included. The row remembers the last state, so MongoDB need not keep images.
func projectOrder(ctx context.Context, tx postgres.Tx, c pipeline.Change[Order]) error {
	_, err := tx.Exec(ctx, `with gone as (delete from order_summary where id = $1 returning cents)
		update revenue set cents = revenue.cents - gone.cents from gone`, c.Key)
	order := cmp.Or(c.Document, c.Survivor)
	if err != nil || order == nil {
		return err
	}
	_, err = tx.Exec(ctx, `with added as (insert into order_summary values ($1, $2, (select name from customers where id = $2), $3))
		update revenue set cents = cents + $3`, c.Key, order.Customer.Hex(), order.Cents)
	return err
}
