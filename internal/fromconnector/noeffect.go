package fromconnector

import (
	"slices"
	"strings"
)

// withoutEffect lists the settings that change no record, unless a conversion reads them. A * stands for any ending.
// Some belong to other connectors or clients: people copy them along, and Kafka Connect ignores them.
var withoutEffect = strings.Fields(`
	tasks.max tasks.max.enforce config.action.reload config.providers config.providers.* connector.plugin.version
	exactly.once.support transaction.boundary transaction.boundary.interval.ms offsets.storage.topic offset.*
	errors.log.* errors.retry.* errors.max.retries errors.deadletterqueue.* mongo.errors.log.* mongo.errors.deadletterqueue.*
	admin.override.* consumer.override.* topic.creation.enable

	max.batch.size max.queue.size max.queue.size.in.bytes queue.provider.type poll.interval.ms query.fetch.size
	snapshot.delay.ms snapshot.fetch.size snapshot.max.threads snapshot.max.threads.multiplier streaming.delay.ms
	snapshot.mode.configuration.based.* snapshot.mode.custom.name incremental.snapshot.* signal.poll.interval.ms signal.kafka.*
	signal.consumer.* signal.enabled.channels notification.* custom.* retriable.restart.connector.wait.ms connect.backoff.*
	connect.max.attempts initial.sync.max.threads cursor.max.await.time.ms cursor.oversize.skip.threshold topic.cache.size
	topic.heartbeat.* heartbeat.topics.prefix heartbeat.topic.name heartbeat.action.query topic.transaction transaction.topic
	guardrail.* openlineage.* statistics.metrics.enabled connection.validation.timeout.ms executor.shutdown.timeout.ms
	event.processing.failure.handling.mode event.converting.failure.handling.mode internal.mongodb.allow.offset.invalidation

	database.history database.history.* schema.history.* include.schema.changes
	decimal.handling.mode time.precision.mode binary.handling.mode snapshot.locking.mode plugin.name slot.name
	database.hostname database.port database.user database.password database.dbname database.server.id database.server.name

	batch.size poll.max.batch.size poll.await.time.ms provider server.api.*
	startup.mode.copy.existing.max.threads startup.mode.copy.existing.queue.size startup.mode.copy.existing.allow.disk.use
	copy.existing.max.threads copy.existing.queue.size copy.existing.allow.disk.use

	topics key.ignore schema.ignore bootstrap.servers kafka.bootstrap.servers acks auto.offset.reset enable.auto.commit

	mongodb.connection.mode mongodb.members.auto.discover mongodb.poll.interval.ms mongodb.poll.interval.sec
	mongodb.connect.timeout.ms mongodb.socket.timeout.ms mongodb.server.selection.timeout.ms mongodb.heartbeat.frequency.ms
	mongodb.connection.string connection.uri
`)

// partsOfURL lists the settings that belong in MongoDB's URL.
var partsOfURL = strings.Fields(`
	mongodb.hosts mongodb.user mongodb.password mongodb.authsource mongodb.authSource mongodb.ssl.* connection.ssl.*
`)

func isListed(list []string, key string) bool {
	return slices.ContainsFunc(list, func(entry string) bool {
		prefix, hasEnding := strings.CutSuffix(entry, "*")
		return entry == key || hasEnding && strings.HasPrefix(key, prefix)
	})
}

// leaveUnread accounts for the settings that no part of the conversion has read.
func (c *conversion) leaveUnread() {
	for _, key := range c.keysUnder("") {
		switch {
		case c.read[key], c.settings[key] == "", isListed(withoutEffect, key):
		case isListed(partsOfURL, key):
			c.note("The connector has MongoDB's hosts, login or TLS in settings of their own. Put them all into the URL.")
		default:
			c.leave(reasonUnknown, key)
		}
	}
}
