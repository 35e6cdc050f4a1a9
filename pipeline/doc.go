// Package pipeline runs a stream of changes from a source into a sink, so that every committed change takes effect
// exactly once and in order, whatever fails.
//
// To start, make a source with package sources/mongodb and a sink with package sinks/postgres, and call [Run]:
//
//	orders := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[Order]) error {
//		_, err := tx.Exec(ctx, `insert into order_history (order_id, op) values ($1, $2)`, c.Key, c.Op)
//		return err
//	})
//	err := pipeline.Run(ctx, "history", mongodb.Watch(client.Database("shop")), postgres.New(pool, orders))
//
// The sink stores the stream's checkpoint in the same transaction as the changes, so a restarted program continues
// exactly where it stopped. Several processes may call Run with the same name: one holds the lease and applies the
// changes, and the others stand by.
//
// # What to read
//
//   - An application needs [Run], its options and [Change]. [WaitFor] lets it read its own writes from the sink.
//   - An operator's tool has a function for each command of the binary: [ReadStatus], [Check], [Wait], [Verify],
//     [Repair], [Rebuild], [Init], [Skip] and [Seek], and for the dead letter queue [ReadParked], [RetryParked] and
//     [DropParked].
//   - A sink implements [Sink], [Lease] and [Attempt]. A source implements [Source], [Feed] and [Reader]. All other
//     interfaces are optional, and the stream finds them by type assertion.
//
// A partitioned source, such as Kafka, has one stream for each partition. Run, Check, Wait and Rebuild take such a
// source as a whole. The functions that work on one checkpoint take one of the streams that [Streams] lists.
//
// # Terms
//
// A span is a run of consecutive events with the checkpoint that follows them. A lane is a worker that applies its
// share of each span in an attempt, which is one transaction of the sink. The ledger is what the sink stores about a
// stream, including each lane's checkpoint, and the mark is the checkpoint of the slowest lane. A target is a table,
// a set of topics or a projector that the stream fills. A walk is one pass over a target's documents: a copy (the
// backfill), a verify or a rebuild. A gap is a stored record of changes that were skipped or repeated on purpose.
//
// For those who work on this package, run.go starts with a map of its files.
package pipeline
