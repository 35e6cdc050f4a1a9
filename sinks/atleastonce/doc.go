// Package atleastonce turns one function into a sink. It is for a store that cannot commit a checkpoint together
// with its writes, such as a search index, a webhook or a cache.
//
//	sink := atleastonce.New(index.Write, atleastonce.MongoLedger(db), atleastonce.Config{Collections: []string{"orders"}})
//	err := pipeline.Run(ctx, "search", mongodb.Watch(db), sink)
//
// The function gets ordered batches of changes: first the documents that exist (the backfill), and then every later
// change. The Ledger keeps the rest, so leases, failover, lanes, status, parking and rebuilds work as for any sink.
//
// # The promise
//
// A checkpoint is committed only after the function has returned nil for all the changes before it. After a crash or
// an error, the changes since the last checkpoint are written again, in order and with the same IDs. A store that
// skips the IDs it has seen therefore gets each change once. A store that only upserts and deletes by key needs no
// IDs: it may go back to an older state of a document for a moment, and then catches up.
//
// A batch can hold a part of a MongoDB transaction. A repeated change can hold a newer state of its document than it
// did the first time, and the change that made that state still follows.
//
// # Errors
//
// An error marked by pipeline.Permanent says that the store will never take one of the batch's changes. The sink
// finds out which by writing each change again alone. That change is a bad event, as is one whose document cannot be
// decoded. It halts the stream, or is parked if the policy says so. Only its _id and the reason are parked: the
// document's next change removes the entry, and pipeline.RetryParked writes the document as it is by then.
//
// Any other error, and a panic, is retried for ever with growing waits, and shows in the stream's status.
//
// # Timeouts and failover
//
// A call's context ends after Config.Timeout. If the call still does not return, the stream reports the cause busy
// and this process writes nothing more for it, so that no later call overtakes the one that hangs.
//
// A process begins a call only while it knows that it holds the lease. It cannot take back a call that has begun: if
// another process takes over during the call, one batch for each lane can arrive after newer changes. A store that
// must rule that out can skip known IDs, or ignore a change whose ClusterTime is below the one that it has stored.
//
// # Rebuilds
//
// A rebuild writes every document again as an Upsert with a new ID. It deletes nothing, because the sink cannot read
// the store. If deletes were missed, as after lost history, empty the store first.
//
// # Kafka sources
//
// Each partition reaches a drop or a rename in its own time, so the function is never given one. The stream halts
// there instead, and the store keeps its documents. A rebuild replays the changes since the last drop, with new IDs.
package atleastonce
