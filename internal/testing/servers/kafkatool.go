package servers

import (
	"context"
	"os/exec"
)

// KafkaTool returns the command that one of Kafka's scripts would run, given the script's main class.
func KafkaTool(ctx context.Context, class string, args ...string) (*exec.Cmd, error) {
	release, err := findKafka(ctx, "")
	if err != nil {
		return nil, err
	}
	return release.command([]string{"-XX:TieredStopAtLevel=1"}, class, args...), nil
}
