package integration

import "context"

// LoseRecords crashes every broker, and restarts them without a partition's records from an offset on. That is what an
// unclean election or a power cut leaves: later records get the lost ones' offsets. A batch must start at the offset.
func (k *Kafka) LoseRecords(topic string, partition int32, offset int64) {
	k.t.Helper()
	must(k.t, "lose Kafka's records", func(ctx context.Context) error {
		if err := k.crash(ctx); err != nil {
			return err
		}
		if err := k.server.CutLog(topic, partition, offset); err != nil {
			return err
		}
		return k.restart(ctx)
	})
}
