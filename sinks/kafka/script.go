package kafka

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/shell"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

const scriptHead = `#!/bin/sh
# Set PRINCIPAL to the user that tidemark logs in as, such as User:tidemark. The script's
# arguments go to every command, such as --command-config admin.properties. It can be run again.
set -eu
`

const scriptCreation = `# A hosted service may refuse some of these settings, and a small cluster three replicas.
# The next choice is then tried, so only an error from the last one matters.
created=false
for settings in \
  %s
do
  for replicas in %s; do
    if kafka-topics.sh %s --create --if-not-exists $replicas $settings \
      %s%s
    then
      created=true
      break 2
    fi
  done
done
"$created"
`

// Script returns a shell script for an administrator, which creates a stream's checkpoint topic and grants the ACLs
// that the stream needs. It grants a bridge's topics by their prefix. Where the sink cannot know a projector's topics,
// the script takes their prefix from the environment variable TOPIC_PREFIX.
func (s *Sink) Script(stream string) string {
	var script strings.Builder
	server := "--bootstrap-server " + shell.Quote(strings.Join(s.config.Brokers, ",")) + ` "$@"`
	grant := func(resource string, operations ...string) {
		fmt.Fprintf(&script, "kafka-acls.sh %s --add --allow-principal \"$PRINCIPAL\" \\\n  %s --operation %s\n",
			server, resource, strings.Join(operations, " --operation "))
	}
	topic := "--topic " + shell.Quote(s.config.checkpointTopic(stream))

	script.WriteString(scriptHead + "\n# The lease, the checkpoint, requests and parked events.\n")
	s.writeCreation(&script, server, topic)
	grant(topic, "Read", "Write", "DescribeConfigs")
	if !s.config.AtLeastOnce {
		grant("--transactional-id "+shell.Quote(s.config.transactionalID(stream)), "Write")
	}

	script.WriteString("\n# The records. Omit Create if each topic is created beforehand, as with kafka-topics.sh --create\n#")
	flags := s.topicFlags(s.cluster.NewTopics.Partitions, s.config.TopicConfig)
	script.WriteString(strings.ReplaceAll(flags, "\n", "\n#") + "\n")
	bridged := map[string]bool{} // by the flags that name some topics
	for _, p := range s.projectors {
		for _, topics := range topicRanges(p) {
			flags := "--topic " + shell.Quote(topics.Text)
			if topics.Text == "" {
				flags = `--topic "${TOPIC_PREFIX:?set it to the prefix of the topic names}"`
			}
			if !topics.Whole {
				flags += " --resource-pattern-type prefixed"
			}
			bridged[flags] = bridged[flags] || p.Bridge
		}
	}
	for _, flags := range slices.Sorted(maps.Keys(bridged)) {
		operations := []string{"Write", "DescribeConfigs", "Create"}
		if bridged[flags] {
			script.WriteString("# Only verify and rebuild need Read.\n")
			operations = append(operations, "Read")
		}
		grant(flags, operations...)
	}
	return script.String()
}

// topicRanges returns ranges that cover a projector's topics. An empty Text means that the sink cannot know them.
func topicRanges(p publisher.Projector) []format.TopicRange {
	var byDefault format.TopicRange
	if p.Format.TopicPrefix != "" {
		byDefault.Text = p.Format.TopicPrefix + "."
	}
	return append(p.Destinations.RouteTopics(), byDefault)
}

// writeCreation writes the commands that create a checkpoint topic, with the best settings that the cluster allows.
func (s *Sink) writeCreation(script *strings.Builder, server, topic string) {
	var choices []string
	for _, settings := range ledger.OptionalSettings() {
		var flags []string
		for _, name := range slices.Sorted(maps.Keys(settings)) {
			flags = append(flags, "--config "+name+"="+settings[name])
		}
		choices = append(choices, "'"+strings.Join(flags, " ")+"'")
	}
	replicas := "''"
	if s.config.ReplicationFactor == 0 {
		replicas = fmt.Sprintf("'--replication-factor %d' ''", ledger.CheckpointReplicas)
	}
	fmt.Fprintf(script, scriptCreation, strings.Join(choices, " \\\n  "), replicas, server, topic,
		strings.ReplaceAll(s.topicFlags(1, s.cluster.RequiredSettings()), "\n", "\n    "))
}

func (s *Sink) topicFlags(partitions int, settings map[string]string) string {
	flags := " --partitions " + strconv.Itoa(partitions)
	if s.config.ReplicationFactor > 0 {
		flags += " --replication-factor " + strconv.Itoa(s.config.ReplicationFactor)
	}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		flags += " \\\n  --config " + shell.Quote(name+"="+settings[name])
	}
	return flags
}
