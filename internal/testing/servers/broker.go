package servers

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

const maxReplicas = 3

// broker is one Kafka process, which is also a controller.
type broker struct {
	daemon
	id    int
	ports brokerPorts
	// peerRoute and controllerRoute are where the other brokers reach it. They are empty if there are no others.
	peerRoute, controllerRoute string
}

type brokerPorts struct{ plain, controller, secure, peer int }

// pickBrokerPorts picks for all brokers at once, because each must know the
// others' ports before it starts.
func pickBrokerPorts(brokers int) []brokerPorts {
	taken := map[int]bool{}
	pick := func() int {
		for {
			if port := freePort(); !taken[port] {
				taken[port] = true
				return port
			}
		}
	}
	ports := make([]brokerPorts, brokers)
	for i := range ports {
		ports[i] = brokerPorts{pick(), pick(), pick(), pick()}
	}
	return ports
}

func (b *broker) settings(dataDir string, cluster []*broker) map[string]string {
	var voters []string
	for _, voter := range cluster {
		voters = append(voters, fmt.Sprintf("%d@%s", voter.id, cmp.Or(voter.controllerRoute, address(voter.ports.controller))))
	}
	copies := min(len(cluster), maxReplicas)
	replicas, inSync := strconv.Itoa(copies), strconv.Itoa(max(1, copies-1))
	plain := "PLAINTEXT://" + address(b.ports.plain)
	settings := map[string]string{
		"node.id":                        strconv.Itoa(b.id),
		"process.roles":                  "broker,controller",
		"log.dirs":                       dataDir,
		"listeners":                      plain + ",CONTROLLER://" + address(b.ports.controller),
		"advertised.listeners":           plain,
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,PEERS:PLAINTEXT,SECURE:SASL_SSL",
		"controller.listener.names":      "CONTROLLER",
		"controller.quorum.voters":       strings.Join(voters, ","),

		"default.replication.factor":               replicas,
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.replication.factor": replicas,
		"min.insync.replicas":                      inSync,
		"transaction.state.log.min.isr":            inSync,
		// The default of fifty each takes seconds to create and to recover.
		"offsets.topic.num.partitions":         replicas,
		"transaction.state.log.num.partitions": replicas,
		"group.initial.rebalance.delay.ms":     "0",
		// The default takes 128 MiB of the heap at the start.
		"log.cleaner.dedupe.buffer.size": strconv.Itoa(8 << 20),
		// A killed broker keeps its partitions, and cannot register again,
		// until its session ends. A busy machine must not end one by accident.
		"broker.heartbeat.interval.ms": "250",
		"broker.session.timeout.ms":    "4000",
	}
	if b.peerRoute != "" {
		settings["inter.broker.listener.name"] = "PEERS"
		settings["listeners"] += ",PEERS://" + address(b.ports.peer)
		settings["advertised.listeners"] += ",PEERS://" + b.peerRoute + ",CONTROLLER://" + b.controllerRoute
	}
	return settings
}

func writeProperties(path string, properties map[string]string) error {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		fmt.Fprintf(&text, "%s=%s\n", escapeProperty(key), escapeProperty(properties[key]))
	}
	return os.WriteFile(path, []byte(text.String()), 0o600)
}

// escapeProperty protects text from Java, which reads these files as Latin-1
// and gives backslashes and line ends a meaning.
func escapeProperty(text string) string {
	var escaped strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < ' ' || unit > '~' || unit == '\\' {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		} else {
			escaped.WriteByte(byte(unit))
		}
	}
	return escaped.String()
}
