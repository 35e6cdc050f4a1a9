package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/testing/supervise"
)

// KafkaOptions configure a Kafka cluster. The zero value gives one broker.
type KafkaOptions struct {
	// Brokers is the number of brokers. Each is also a controller, so it takes
	// three to survive the loss of one.
	Brokers int
	// Auth turns on ACLs and adds the listener that Login describes.
	Auth bool
	// FullSpeed gives each broker the JVM's own compiler and collector and the
	// heap of Kafka's start script, for measuring. It starts more slowly.
	FullSpeed bool
	// Settings are more broker properties, by name.
	Settings map[string]string
}

// Kafka is a running Apache Kafka cluster in KRaft mode.
type Kafka struct {
	dir   *supervise.Dir
	login *KafkaLogin
	peers *peerNetwork

	mu       sync.Mutex
	brokers  []*broker
	isolated *broker // the one that is cut off from the others, if any
}

// StartKafka starts an empty cluster and waits until every broker serves.
func StartKafka(ctx context.Context, opts KafkaOptions) (*Kafka, error) {
	opts.Brokers = cmp.Or(opts.Brokers, 1)
	if opts.Brokers < 1 {
		return nil, fmt.Errorf("a Kafka cluster has at least one broker, not %d", opts.Brokers)
	}
	release, err := findKafka(ctx, "")
	if err != nil {
		return nil, err
	}
	var k *Kafka
	for range portAttempts {
		k, err = startKafka(ctx, release, opts)
		if !errors.Is(err, errPortTaken) {
			break
		}
	}
	return k, err
}

func startKafka(ctx context.Context, release kafkaRelease, opts KafkaOptions) (*Kafka, error) {
	dir, err := supervise.NewDir(os.TempDir(), "tidemark-kafka-")
	if err != nil {
		return nil, err
	}
	k := &Kafka{dir: dir, peers: newPeerNetwork()}
	for i, ports := range pickBrokerPorts(opts.Brokers) {
		k.brokers = append(k.brokers, &broker{id: i + 1, ports: ports})
	}
	err = k.routePeers()
	if err == nil {
		err = k.configure(release, opts)
	}
	if err == nil {
		err = k.launch(ctx, (*daemon).launch)
	}
	if err == nil && opts.Auth {
		err = k.addSCRAMUser(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

// routePeers makes the brokers reach each other through the peer network. A single broker has no need of it.
func (k *Kafka) routePeers() error {
	if len(k.brokers) == 1 {
		return nil
	}
	for _, b := range k.brokers {
		var brokerErr, controllerErr error
		b.peerRoute, brokerErr = k.peers.route(b.id, b.ports.peer)
		b.controllerRoute, controllerErr = k.peers.route(b.id, b.ports.controller)
		if err := errors.Join(brokerErr, controllerErr); err != nil {
			return err
		}
	}
	return nil
}

func (k *Kafka) configure(release kafkaRelease, opts KafkaOptions) (err error) {
	if opts.Auth {
		k.login, err = k.newLogin()
		if err != nil {
			return fmt.Errorf("make certificates for Kafka: %w", err)
		}
	}
	jvm := quickJVM
	if opts.FullSpeed {
		jvm = []string{"-Xms1g", "-Xmx1g"}
	}
	clusterID := newClusterID()
	for _, b := range k.brokers {
		name := fmt.Sprintf("kafka-%d", b.id)
		data, config := k.dir.Path(name), k.dir.Path(name+".properties")
		settings := b.settings(data, k.brokers)
		if opts.Auth {
			k.secure(b, settings)
		}
		maps.Copy(settings, opts.Settings)
		if err := errors.Join(writeProperties(config, settings), release.newDataFolder(data, clusterID, b.id)); err != nil {
			return fmt.Errorf("make a data folder for Kafka: %w", err)
		}
		b.daemon = daemon{
			name: name,
			command: func(int) *exec.Cmd {
				// The compression libraries unpack themselves there, and a killed JVM leaves them.
				return release.command(append([]string{"-Djava.io.tmpdir=" + k.dir.Path()}, jvm...), "kafka.Kafka", config)
			},
			ready:   "Kafka Server started",
			logPath: k.dir.Path(name + ".log"),
			cleanup: supervise.Options{Dir: k.dir},
		}
	}
	return nil
}

// launch starts the brokers together, because none is ready without a quorum.
func (k *Kafka) launch(ctx context.Context, start func(*daemon, context.Context) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	for _, b := range k.brokers {
		group.Go(func() error { return start(&b.daemon, groupCtx) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return k.settle(ctx)
}

// Brokers returns the plaintext address of every broker. They stay valid across
// faults. Under Auth, a client of these is a super user.
func (k *Kafka) Brokers() []string {
	var addresses []string
	for _, b := range k.brokers {
		addresses = append(addresses, address(b.ports.plain))
	}
	return addresses
}

// Crash kills every broker with SIGKILL.
func (k *Kafka) Crash() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, b := range k.brokers {
		b.kill()
	}
}

// Restart starts the brokers that are down, and waits until every partition has
// a leader and all its replicas are in sync.
func (k *Kafka) Restart(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.launch(ctx, (*daemon).restart)
}

// Close stops the brokers and deletes their data.
func (k *Kafka) Close() error {
	k.Crash()
	k.peers.close()
	return k.dir.Remove()
}
