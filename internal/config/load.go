package config

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/textfile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const defaultLease = 10 * time.Second

// Load reads the file at path, with variables from the process's environment.
func Load(path string) (*File, error) {
	data, err := textfile.ReadRaw(path, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	return Parse(path, data, os.LookupEnv)
}

// Parse reads a configuration, and uses name as the file's name in errors. If the configuration is not valid, the error
// joins one error per problem, in line order.
func Parse(name string, data []byte, lookupEnv func(string) (string, bool)) (*File, error) {
	d := &decoder{name: name, lookupEnv: lookupEnv}
	var file *File
	if root, ok := d.readDocument(data); ok {
		file = decodeFile(root)
	}
	if err := d.err(); err != nil {
		return nil, err
	}
	return file, nil
}

func decodeFile(f field) *File {
	file := &File{
		Lease: defaultLease,
		Recovery: recovery.Policy{
			OnInvalidate:    recovery.Halt,
			OnHistoryLost:   recovery.Halt,
			OnShardRemoved:  recovery.Halt,
			OnMappingChange: recovery.Halt,
		},
	}
	var watched sourceScope
	var source field
	f.decode(
		// Editors encode accents in two ways. Without normalization, saving the file could start a new stream.
		required("name", "a name for this pipeline", func(f field) { file.Name = norm.NFC.String(f.checkedName(checkStreamName)) }),
		required("source", "the key mongodb or kafka under it", func(f field) {
			source = f
			file.Source, watched = decodeSource(f)
		}),
		optional("recovery", func(f field) { decodeRecovery(f, &file.Recovery) }),
		optional("lease", func(f field) { file.Lease = f.duration(limits.MinLease) }),
		optional("http", func(f field) { file.HTTP = f.address() }),
		required("sinks", "at least one sink", func(f field) { file.Sinks = decodeSinks(f, watched) }),
	)
	if file.Source.Kafka != nil && len(f.d.problems) == 0 {
		file.checkKafkaSource(source)
	}
	return file
}

func decodeRecovery(f field, r *recovery.Policy) {
	mayRebuild := oneOf(recovery.Halt, recovery.Rebuild)
	mayContinue := oneOf(recovery.Halt, recovery.Continue, recovery.Rebuild)
	f.decode(
		optional("on_invalidate", mayContinue.into(&r.OnInvalidate)),
		optional("on_history_lost", mayRebuild.into(&r.OnHistoryLost)),
		optional("on_shard_removed", mayContinue.into(&r.OnShardRemoved)),
		optional("on_mapping_change", mayRebuild.into(&r.OnMappingChange)),
	)
}
