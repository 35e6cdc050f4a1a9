package recovery

// remedies holds each cause's general advice. docs/runbooks.md has the longer form.
var remedies = map[Cause]string{
	Starting: "It is opening the source from the checkpoint, and needs nothing from you",

	SourceFailed:      "The stream reopens from its checkpoint by itself; if this lasts, look at the source's health",
	SourceUnreachable: "Check that the source is running, and that its address is right and can be reached from here",
	SourceRefused:     "Check the source's user, password and privileges",
	SinkFailed:        "The stream goes on from its checkpoint by itself; if this lasts, look at the sink's health",
	SinkUnreachable:   "Check that the sink is running, and that its address is right and can be reached from here",
	SinkRefused:       "Check the sink's user, password and privileges",
	Misconfigured:     "Correct the configuration and start again",
	ProjectorFailed:   "The span was rolled back and is tried again until it succeeds; fix the projector or what it depends on",
	ResumeRejected:    "No cursor was opened, and the stream tries again from the ledger; if this lasts it is a bug, so please report it",

	RegistryUnreachable: "The stream goes on by itself once the schema registry answers; check that it is running, and check schema_registry's url and tls",
	RegistryRefused:     "Check schema_registry's username and password, and that user's privileges in the registry",
	SchemaRefused: "Nothing of its span was published. Relax the subject's compatibility level or mode, register a version that " +
		"has room for the field, or exclude the field with exclude_fields; then run again",
	UnknownSchema: "Set schema_registry to the registry that the topic's producer uses, or restore the schema there under its id, and run again. " +
		"To go on without the record, run `tidemark checkpoint skip`",

	Busy: "The stream waits until the lane is free; end the transaction that holds it, and the stream goes on by itself",
	Stuck: "Find out what the sink is waiting for, such as a slow trigger, a lock or a hung projector. The stream goes on by itself " +
		"once that ends, and restarting the process loses nothing",
	NoProgress: "The source needs longer to reach the next event than it stays up; stop the interruptions for the length " +
		"of one scan, or let the user read the whole replica set (readAnyDatabase) so that progress can be stored on the way",

	Invalidated: "The sink still holds the earlier data. To make it match the source, run `tidemark rebuild`; to keep it " +
		"and go on, `tidemark checkpoint skip`. Or set recovery.on_invalidate to rebuild or continue",
	HistoryLost: "Those changes cannot be read any more. Enlarge the oplog, and run `tidemark rebuild` to make the sink match " +
		"the source. `tidemark checkpoint skip` only goes on from the oldest entry, and leaves documents changed in the gap out of date",
	ShardRemoved: "Changes that had not been read from that shard are lost. Run `tidemark rebuild` to repair the sink, or " +
		"`tidemark checkpoint skip` to accept the loss. Or set recovery.on_shard_removed to rebuild or continue",
	SourceChanged: "Point the stream at the source that it was reading. If this one replaces it, choose where to go on " +
		"with `tidemark checkpoint set --time T`, and make the sink match it with `tidemark rebuild`",
	BadEvent: "Nothing of its span was applied. Change the sink or the projector so that it accepts the event and run " +
		"again, set on_bad_event to park, or skip the event with `tidemark checkpoint skip`",
	MissingImage: "Enable changeStreamPreAndPostImages on the collection, and keep images for longer than the stream lags. " +
		"An image cannot be made afterwards: run `tidemark rebuild`, skip the event with `tidemark checkpoint skip`, or use documents: lookup",
	MappingChanged:     "Run `tidemark rebuild`, or set recovery.on_mapping_change to rebuild",
	DestinationChanged: "Run `tidemark rebuild` to fill it again from the source",
	DestinationTaken:   "Give each source a table or a topic of its own",
	Unwatchable:        "Correct the name in the configuration, or the collection in the source, and run again",
	RebuildInterrupted: "Run `tidemark rebuild` again",
	TransactionEnded:   "Take that statement out. What the projector committed is in the sink without its checkpoint, and will be applied again",
	UnreadableLedger:   "Run the newest tidemark that has written to this sink; if the ledger was edited, restore it together with the sink's data",
}
