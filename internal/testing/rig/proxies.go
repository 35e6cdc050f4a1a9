package rig

import (
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
)

// Proxies stand between the commands of a rig and its servers.
type Proxies struct {
	// Rig's commands go through the proxies, and its own clients do not.
	Rig *Rig

	postgresURL string
	links       []*faultnet.Link
}

// Proxy opens a proxy to each server that has been started, which adds delay to every round trip.
func (r *Rig) Proxy(delay time.Duration) (*Proxies, error) {
	mongodb, err := faultnet.NewMongoDB(r.mongoURL)
	if err != nil {
		return nil, err
	}
	p := &Proxies{Rig: new(*r), links: []*faultnet.Link{mongodb}}
	postgres, err := faultnet.NewPostgres(r.Postgres.Config().ConnString())
	if err != nil {
		p.Close()
		return nil, err
	}
	p.postgresURL, p.links = postgres.URL(), append(p.links, postgres.Link)
	kafka, err := faultnet.NewKafka(r.brokers)
	if err != nil {
		p.Close()
		return nil, err
	}
	p.links = append(p.links, kafka.Link)
	// Of two values for one name, a command gets the later.
	p.Rig.Env = slices.Concat(r.Env, []string{
		"MONGODB_URL=" + mongodb.URL(), "POSTGRES_URL=" + postgres.URL(), "KAFKA_BROKERS=" + strings.Join(kafka.Brokers(), ","),
	})
	for _, link := range p.links {
		link.SlowRoundTrip(delay)
	}
	return p, nil
}

// PostgresURL reaches Postgres through its proxy.
func (p *Proxies) PostgresURL() string { return p.postgresURL }

// Close ends the proxies and leaves the servers running.
func (p *Proxies) Close() {
	for _, link := range p.links {
		link.Close()
	}
}
