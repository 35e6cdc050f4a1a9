package integration

import "testing"

// Overload makes the server slow for all its clients, until end is called or the test ends. It
// runs for a tenth of the time, with pauses of about half a second in between.
func (pg *Postgres) Overload() (end func()) {
	pg.t.Helper()
	if pg.server == nil {
		pg.t.Fatal(postgresKind.errExternal("this fault"))
	}
	return endWithTest(pg.t, pg.server.Overload())
}

// Overload is [Postgres.Overload] on every member.
func (rs *ReplicaSet) Overload() (end func()) {
	rs.t.Helper()
	if rs.server == nil {
		rs.t.Fatal(replicaSetKind.errExternal("this fault"))
	}
	return endWithTest(rs.t, rs.server.Overload())
}

// Overload is [Postgres.Overload] on mongos.
func (c *ShardedCluster) Overload() (end func()) {
	c.t.Helper()
	if c.server == nil {
		c.t.Fatal(clusterKind.errExternal("this fault"))
	}
	return endWithTest(c.t, c.server.Overload())
}

// Overload is [Postgres.Overload] on every broker.
func (k *Kafka) Overload() (end func()) {
	k.t.Helper()
	if k.server == nil {
		k.t.Fatal(kafkaKind.errExternal("this fault"))
	}
	return endWithTest(k.t, k.server.Overload())
}

// endWithTest returns end, and also calls it when the test ends.
func endWithTest(t testing.TB, end func()) func() {
	t.Cleanup(end)
	return end
}
